# The stars that a user would give a film. The data is made up: 1,000 users, 500 films and their tastes.
# Then: tpuline predict ratings new.csv
name: ratings
data:
  kind: table
  source: ratings.csv
  target: stars
  types: {stars: float}    # five whole numbers would be taken for classes
model:
  recipe: tabular
# In its place, two towers of your own:
# model: {build: model.py:build, inputs: named}
tpu: {type: v5litepod-4, zones: [us-west4-a], spot: true}
budget: {hours: 2, usd: 10}
