"""Score the exported model, and promote it or not."""
