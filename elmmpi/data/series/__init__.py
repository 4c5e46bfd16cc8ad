"""Files whose rows are steps in time, read as windows."""
