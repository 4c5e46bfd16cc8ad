"""The mathematics: kernels, tiled matrices, streaming sums and the Schur tree. It knows no files."""
