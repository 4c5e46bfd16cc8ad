# A large MNIST network that fits in 7 GB. tools/fetch_data.py gets the data.
# A search at this size would double the time, so the ridge is set somewhat above the 118 of `auto` at 8000 neurons.
task: classification
data:
  train: {file: ../datasets/mnist.h5, x: train/X, y: train/y}
  test: {file: ../datasets/mnist.h5, x: test/X, y: test/y}
network: {neurons: 32000, activation: relu, init: patches, image_shape: [28, 28]}
solver: {ridge: 300, precision: mixed}
output: {model: ../datasets/mnist-patches-model.h5}
