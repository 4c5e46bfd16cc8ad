# The paper's network on MNIST, with pixels divided by 255. tools/fetch_data.py gets the data.
task: classification
data:
  train: {file: ../datasets/mnist.h5, x: train/X, y: train/y}
  test: {file: ../datasets/mnist.h5, x: test/X, y: test/y}
  scale: {offset: 0, scale: 255}
network: {neurons: 4000, activation: sigmoid, init: uniform}
solver: {ridge: 1, intercept: false}
output: {model: ../datasets/mnist-model.h5}
