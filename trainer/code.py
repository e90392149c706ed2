"""The user's own code, made importable."""

import site
import sys
from pathlib import Path

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job.documents.plan import Plan
from tpuline.trainer.cache import cached_code
from tpuline.trainer.packages.install import model_packages
from tpuline.trainer.packages.resolve import lock_of


def open_code(bucket: Bucket, plan: Plan) -> Path | None:
    """Put the job's folder, and the packages of `model.requirements`, first on sys.path. Returns the folder."""
    if plan.code is None:
        return None
    code = cached_code(bucket, plan.code)
    if plan.job.model and (lock := lock_of(bucket, plan)):
        packages = str(model_packages(code, lock))
        sys.path.insert(0, packages)
        site.addsitedir(packages)
    sys.path.insert(0, str(code))
    return code
