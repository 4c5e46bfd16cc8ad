"""Hidden layers, the model and its file, and metrics."""
