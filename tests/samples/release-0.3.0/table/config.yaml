task: classification
data:
  train: a.h5
network:
- neurons: 6
  activation: rule
- neurons: 8
output:
  model: model.h5
