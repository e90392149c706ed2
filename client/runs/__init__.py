"""Starting a run, following it and cancelling it, and reading what it left."""
