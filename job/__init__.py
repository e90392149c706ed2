"""The shared vocabulary: the job file, what a run stores, and where. No heavy imports."""
