# Learns to draw digits. The run's output folder holds a grid of them, samples.png.
# Data: 5,000 MNIST digits (Y. LeCun and C. Cortes, CC BY-SA 3.0). The labels are not used.
name: gan
data:
  kind: images
  source: digits
  size: [28, 28]
model:
  recipe: dcgan
train: {steps: 1500, batch_size: 64}
tpu: {type: v5litepod-4, zones: [us-west4-a], spot: true}
budget: {hours: 2, usd: 10}
