"""The parts of the check that trace or run a TensorFlow step."""
