"""What a trained model is asked, read as its training data was, and the file of its answers."""
