"""What the benchmark, the kill test and the paper's reproduction are made of."""
