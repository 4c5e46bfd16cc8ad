"""Tables that are not HDF5: reading them in batches, and turning their cells into numbers."""
