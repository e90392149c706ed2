"""A finished model: its export, score, gate, versions and predictions."""
