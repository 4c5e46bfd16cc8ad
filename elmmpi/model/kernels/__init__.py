"""The products of a hidden layer H: plain on any device, and compiled on the processor."""
