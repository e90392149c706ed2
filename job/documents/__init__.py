"""What the bucket stores: one module for each kind of document."""
