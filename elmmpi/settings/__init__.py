"""The config's schema, and the errors that users see."""
