task: regression
data:
  train: a.h5
  convolve:
    filters: 16
network:
  neurons: 30
  init: normal
output:
  model: model.h5
