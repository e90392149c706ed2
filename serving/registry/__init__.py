"""A model's stored versions, and what a new run or another stack takes from them."""
