task: regression
data:
  train:
    file: a.h5
  test:
    file: test.h5
network:
  neurons: 12
  init: auto
output:
  model: model.h5
  checkpoint_seconds: 0
