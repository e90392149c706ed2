"""The TensorFlow engine: all that knows a distribution strategy."""
