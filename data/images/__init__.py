"""Image files: their folders, labels, copies and pixels."""
