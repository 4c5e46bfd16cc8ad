"""From a config to a published model. Start at flow.py."""
