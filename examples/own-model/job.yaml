# A Keras model of your own: edit model.py. The other files of this folder travel with it.
# Data: 5,000 MNIST digits (Y. LeCun and C. Cortes, CC BY-SA 3.0), one folder a class.
name: own-model
data:
  kind: images
  source: digits
  size: [28, 28]
model:
  build: model.py:build
  options: {width: 128, blocks: 2}
  # requirements: requirements.txt    # for what model.py imports beside Keras and TensorFlow
train:
  epochs: 20
  batch_size: 64
  early_stopping: 5
  augment: {shift: 0.05}
  # precision: bfloat16
tpu: {type: v5litepod-4, zones: [us-west4-a], spot: true}
budget: {hours: 2, usd: 10}
