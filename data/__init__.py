"""From users' files to shards. It needs no TensorFlow."""
