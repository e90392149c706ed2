"""A trained model: its versions, its predictions and its scores."""
