# The quick start's run. Paths are relative to this file; tools/write_digits.py writes the data.
task: classification
data:
  train: {file: digits.h5, x: train/X, y: train/y}
  test: {file: digits.h5, x: test/X, y: test/y}
network:
  neurons: 1000  # the run learns their kind; the rows are 8 × 8 in the file, so they count as images
output:
  model: model.h5
