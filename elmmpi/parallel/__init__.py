"""Ranks, and how they talk. The only room that imports mpi4py."""
