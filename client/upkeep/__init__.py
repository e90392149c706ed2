"""A bucket over time: what its runs cost, and deleting what is old."""
