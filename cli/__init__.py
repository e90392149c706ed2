"""The tpuline command."""
