"""What each command besides `train` wants, before the flow carries it out."""
