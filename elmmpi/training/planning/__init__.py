"""The layout of a job, what it costs, and whether it fits."""
