"""The TFRecord format: writing, reading and fetching shards without TensorFlow."""
