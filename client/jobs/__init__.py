"""What can be done with a job short of running it. Nothing here rents a node."""
