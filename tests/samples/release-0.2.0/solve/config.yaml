task: classification
data:
  train:
    file: a.h5
network:
  neurons: 12
solver:
  ridge: 1
layout:
  tile_size: 4
output:
  model: model.h5
  checkpoint_seconds: 0
