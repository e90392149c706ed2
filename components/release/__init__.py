"""Delete whatever a run still holds."""
