# A training script as TPU tutorials write them, run as it is.
# Data: Fisher's irises, 1936 (public domain).
name: own-script
data:                          # Optional. The script finds it as TFRecords in $TPULINE_DATA.
  kind: table
  source: iris.csv
  target: species
  split: {validation: 0.1, test: 0.2}
script:
  run: python train.py --epochs 20 --data "$TPULINE_DATA" --checkpoints "$TPULINE_CHECKPOINTS" --output "$TPULINE_OUTPUT"
  requirements: requirements.txt
  env: {LEARNING_RATE: "0.02"}
tpu: {type: v5litepod-4, zones: [us-west4-a], spot: true}
budget: {hours: 1, usd: 5}
