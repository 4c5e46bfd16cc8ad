"""The state folder, and what earlier commands have left at an output."""
