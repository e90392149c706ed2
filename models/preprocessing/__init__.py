"""From raw values to a model's inputs, as TensorFlow ops that training and the export share."""
