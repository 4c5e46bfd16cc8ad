data:
  train:
    file: a.h5
layout:
  chunk_rows: 16
network:
  neurons: 12
output:
  checkpoint_seconds: 0
  model: model.h5
solver: {}
task: classification
