# A penguin's species, from its measurements. For a number, try --set data.target=body_mass_g.
# Data: Palmer Station LTER and K. Gorman (CC0).
name: penguins
data:
  kind: table
  source: penguins.csv
  target: species
model:
  recipe: mlp
train: {epochs: 50, batch_size: 32}
tpu: {type: v5litepod-4, zones: [us-west4-a], spot: true}
budget: {hours: 2, usd: 10}
