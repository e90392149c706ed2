"""The trained weights as a SavedModel that takes raw values."""
