"""Google Cloud as tpuline uses it: the bucket, the TPU lease and the table of accelerators."""
