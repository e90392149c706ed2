"""Judges new data by the data behind the model in service."""
