"""From shards in the bucket to batches for the model."""
