"""The drivers of the commands: config → plan → scan → stream → tree → model."""
