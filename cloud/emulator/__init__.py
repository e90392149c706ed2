"""A local stand-in for the Google APIs, which the real clients talk to."""
