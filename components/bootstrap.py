"""Opens every step: installs the plan's tpuline where there is none, then runs the step's command.

Its text travels in the pipeline spec and runs on a bare Python image.
Arguments: the bucket, the plan's digest, and the command.
"""

import importlib
import importlib.util
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile


def install(bucket: str, plan: str) -> None:
    subprocess.check_call([sys.executable, "-m", "pip", "install", "--quiet", "uv", "google-cloud-storage"])
    importlib.invalidate_caches()
    objects = importlib.import_module("google.cloud.storage").Client().bucket(bucket.removeprefix("gs://"))
    stored = json.loads(objects.blob(f"plans/{plan}.json").download_as_bytes())
    bundle, folder = stored["tpuline"], tempfile.mkdtemp()
    zipfile.ZipFile(io.BytesIO(objects.blob(f"bundles/{bundle}.zip").download_as_bytes())).extractall(folder)
    packages = ["--requirement", f"{folder}/tpuline/requirements/steps.txt"]
    if (stored["job"]["data"] or {}).get("engine") == "beam":
        packages.append("apache-beam[gcp]==2.78.*")
    subprocess.check_call([sys.executable, "-m", "uv", "pip", "install", "-q", "--python", sys.executable, *packages])
    os.environ["PYTHONPATH"] = folder


if __name__ == "__main__":
    if importlib.util.find_spec("tpuline") is None:
        install(*sys.argv[1:3])
    os.execvp(sys.argv[3], sys.argv[3:])
