"""Many trials on one node: what to try next, when to give up on it, and the turns that they take."""
