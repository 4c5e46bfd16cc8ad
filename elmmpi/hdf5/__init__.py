"""HDF5 as other tools write it, seen as columns of values."""
