# The most accurate MNIST network that fits in 7 GB. tools/fetch_data.py gets the data.
# The ridge continues the trend of those that `auto` chooses for 4000 and 8000 neurons.
# A search at this size would double the time.
task: classification
data:
  train: {file: ../datasets/mnist.h5, x: train/X, y: train/y}
  test: {file: ../datasets/mnist.h5, x: test/X, y: test/y}
network: {neurons: 32000, activation: relu, init: patches, image_shape: [28, 28]}
solver: {ridge: 500, precision: mixed}
output: {model: ../datasets/mnist-patches-model.h5}
