"""The training files of a run."""
