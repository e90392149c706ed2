"""The check of a job that trains on JAX."""
