"""The KFP graph, and the places where it runs."""
