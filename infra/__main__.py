"""The program that Pulumi.yaml points to."""

import pulumi

from tpuline.infra.settings import read_settings
from tpuline.infra.stack import Tpuline
from tpuline.job.errors import TpulineError

try:
    stack = Tpuline("tpuline", read_settings())
except TpulineError as error:
    raise pulumi.RunError(str(error)) from None  # Pulumi shows this kind with no traceback.

pulumi.export("site", stack.site)
