"""Which files of a job's folder travel to the node."""
