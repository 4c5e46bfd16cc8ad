task: classification
data:
  train: sums-?.h5
  scale:
    scale: 50
network:
  neurons: 9
  init: normal
output:
  model: model.h5
