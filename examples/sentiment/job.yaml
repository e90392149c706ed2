# Is a review pleased or not? The test reviews say so in words that no training review has,
# so only a model that already knows English can score well.
# Data: made-up reviews. Model: all-MiniLM-L6-v2 (Sentence Transformers, Apache-2.0), a download of 90 MB.
name: sentiment
data:
  kind: table
  source: reviews.csv
  target: mood
  split: {column: fold}
model: {pretrained: hf://sentence-transformers/all-MiniLM-L6-v2}
tpu: {type: v6e-1, spot: true}
budget: {hours: 2, usd: 10}
