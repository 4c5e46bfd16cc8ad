"""Conjugate gradients over all rows, preconditioned by a sample's sums."""
