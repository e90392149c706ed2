"""All that runs on the TPU VM."""
