task: regression
data:
  train:
    file: a.h5
    gradient: slopes
network:
  neurons: 12
output:
  model: model.h5
