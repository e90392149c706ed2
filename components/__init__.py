"""The pipeline's steps, one subpackage each."""
