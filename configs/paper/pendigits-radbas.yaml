# The network of Tu et al. on pendigits. The paper states no scaling and no ridge: these have the least error on the
# last fifth of the training rows (tools/reproduce_paper.py --choose). tools/fetch_data.py gets the data.
task: classification
data:
  train: {file: ../../datasets/pendigits.h5, x: train/X, y: train/y}
  test: {file: ../../datasets/pendigits.h5, x: test/X, y: test/y}
  scale: {offset: 0, scale: 100}
network: {neurons: 4000, activation: radbas, init: uniform, seed: 0}
solver: {ridge: 0.1, intercept: false}
output: {model: ../../datasets/pendigits-radbas-model.h5}
