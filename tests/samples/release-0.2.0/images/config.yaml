task: classification
data:
  train:
    file: a.h5
  convolve:
    filters: 8
    pool: 3
    stride: 2
  scale: quantile
network:
  neurons: 12
  init: auto
layout:
  chunk_rows: 16
output:
  model: model.h5
  checkpoint_seconds: 0
