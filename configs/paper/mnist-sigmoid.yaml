# The network of Tu et al. on mnist. The paper states no scaling and no ridge: these have the least error on the
# last fifth of the training rows (tools/reproduce_paper.py --choose). tools/fetch_data.py gets the data.
task: classification
data:
  train: {file: ../../datasets/mnist.h5, x: train/X, y: train/y}
  test: {file: ../../datasets/mnist.h5, x: test/X, y: test/y}
  scale: {offset: 0, scale: 2040}
network: {neurons: 4000, activation: sigmoid, init: uniform, seed: 0}
solver: {ridge: 0.01, intercept: false}
output: {model: ../../datasets/mnist-sigmoid-model.h5}
