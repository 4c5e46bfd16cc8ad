"""Tiled matrices: who owns what, their products, their Cholesky factors, and their files."""
