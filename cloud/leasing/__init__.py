"""Holding a node under a deadline, so that none is forgotten."""
