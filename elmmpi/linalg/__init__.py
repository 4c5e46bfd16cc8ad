"""Matrices that are spread over ranks, and their solution. It knows no neurons."""
