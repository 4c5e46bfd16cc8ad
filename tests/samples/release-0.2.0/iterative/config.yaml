task: classification
data:
  train:
    file: a.h5
network:
  neurons: 12
solver:
  method: iterative
  ridge: 1
  tolerance: 1.0e-12
layout:
  chunk_rows: 100
  sample_rows: 250
output:
  model: model.h5
  checkpoint_seconds: 0
