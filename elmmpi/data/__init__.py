"""Users' files as tables of rows. It knows no model."""
