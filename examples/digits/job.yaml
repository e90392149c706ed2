# Which digit is in a picture?
# Data: 5,000 MNIST digits (Y. LeCun and C. Cortes, CC BY-SA 3.0), one folder a class.
name: digits
data:
  kind: images
  source: digits
  size: [28, 28]
model:
  recipe: cnn
train:
  epochs: 12
  batch_size: 64
  augment: {rotate: 10, shift: 0.08, zoom: 0.1}
tpu: {type: v5litepod-4, zones: [us-west4-a], spot: true}
budget: {hours: 2, usd: 10}
