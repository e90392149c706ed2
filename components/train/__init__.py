"""Lease a TPU, follow the work, recover, and give it back."""
