# Four weeks of daily sales for each shop, with a range, given the promotions that are planned.
# Data: made up. The last 28 rows of each shop have no sales yet, and hold the plan.
name: demand
data:
  kind: timeseries
  source: sales.csv
  time: date
  series: shop
  target: sales
  known: [promotion, price]
  horizon: 28
  window: 56
  split: {validation: 56, test: 56}
model:
  recipe: forecaster
  options: {quantiles: [0.1, 0.5, 0.9]}
train: {steps: 1000}
tpu: {type: v5litepod-4, zones: [us-west4-a], spot: true}
budget: {hours: 2, usd: 10}
