"""What runs in the compiler's own process, which loads JAX and no model."""
