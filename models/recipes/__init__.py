"""Built-in models. Each file has a `build` like a user's own; job/training.py holds their defaults."""
