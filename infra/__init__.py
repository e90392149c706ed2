"""The Pulumi program, and its components for other programs to use."""
