"""Keeps a local run off the cloud's metadata address, which four libraries probe unless told not to."""

NOWHERE = "127.0.0.1:9"

NO_METADATA = {
    "TPU_SKIP_MDS_QUERY": "1",  # libtpu
    "NO_GCE_CHECK": "true",  # google-auth, and TensorFlow's gs:// reader
    "GCE_METADATA_HOST": NOWHERE,
    "GCE_METADATA_IP": NOWHERE,  # TPUClusterResolver
}
