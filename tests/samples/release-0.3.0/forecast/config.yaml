task: regression
data:
  train:
    file: a.h5
    y: X
  window:
    past: 5
    future: 2
    shared: true
    centre: true
network:
  neurons: 12
output:
  model: model.h5
