"""A network: how a row becomes a prediction, and the file that holds it."""
