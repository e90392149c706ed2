"""Raw data to TFRecords."""
