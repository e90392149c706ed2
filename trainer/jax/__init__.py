"""The JAX engine: every host runs the same program on its own rows, and weights may be split over all devices."""
