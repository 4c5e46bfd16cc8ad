"""What every room needs: errors, wording, spans, kinds of setting, and safe files."""
