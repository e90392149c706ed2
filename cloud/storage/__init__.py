"""The bucket, which is a local folder or one in Cloud Storage, and the code and the lock that it holds."""
