# A small decoder on JAX that writes like its text. This is two minutes' worth of training on a laptop. For one that
# needs a slice, try `tpuline check` with --set model.options.units=2048 --set model.options.layers=20.
# Data: the same plays as the `shakespeare` example (public domain).
name: transformer
data:
  kind: text
  source: text.txt
  window: 64
  split: {validation: 0.02, test: 0.02}
model:
  recipe: transformer
  options: {units: 96, layers: 3, heads: 4}
train: {engine: jax, shard: auto, steps: 1000, batch_size: 16}
tpu: {type: v5litepod-8, zones: [us-west4-a], spot: true}
budget: {hours: 2, usd: 20}
