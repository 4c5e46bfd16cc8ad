"""Other tools' HDF5 files, seen as columns."""
