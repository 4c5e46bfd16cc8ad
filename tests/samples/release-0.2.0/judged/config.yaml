task: regression
data:
  train:
    file:
    - a.h5
    - b.h5
    group: who
network:
- neurons: 3
  activation: gaussian_l1
- neurons: 9
solver:
  ridge_per_target: true
output:
  model: model.h5
  checkpoint_seconds: 0
