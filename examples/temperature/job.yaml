# Tomorrow's highest temperature in Seattle, from the days before it.
# Data: NOAA daily observations, 2012 to 2015 (public domain).
name: temperature
data:
  kind: timeseries
  source: seattle-weather.csv
  time: date
  target: temp_max
  window: 8
model:
  recipe: simple_rnn
train: {epochs: 50, batch_size: 16, seed: 0}
tpu: {type: v5litepod-4, zones: [us-west4-a], spot: true}
budget: {hours: 2, usd: 10}
