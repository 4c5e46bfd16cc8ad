"""What a run's layer learns from a sample of its rows."""
