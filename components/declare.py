"""Makes a KFP component of a step's function."""

import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kfp import dsl
from kfp.dsl.placeholders import InputValuePlaceholder

from tpuline.cloud import installer
from tpuline.cloud.storage.bundle import PACKAGE


def standalone(script: Path) -> str:
    """A script's text for a Python that has no tpuline: the installer's own text takes the place of its import."""
    return re.sub(f"from {installer.__name__} import .*", lambda _: inspect.getsource(installer), script.read_text())


BOOTSTRAP = standalone(Path(__file__).with_name("bootstrap.py"))
FIRST_PINS = " ".join((PACKAGE / "requirements/bootstrap.txt").read_text().split())
EXECUTOR = "_KFP_RUNTIME=true python3 -m kfp.dsl.executor_main"


def base_image() -> str:
    return os.environ.get("TPULINE_IMAGE", "python:3.11")


def step_component(function: Callable[..., Any]) -> Any:
    """`dsl.component`, with the bootstrap in front, so that no image has to be built.

    The function takes `bucket`, `plan`, `execution` (KFP's job id) and `run` (empty for the job id).
    It leaves each artifact's `uri` alone: KFP's launcher refuses one outside the pipeline's root, and downloads all
    that lies under an input's. The address goes in `metadata`.
    """
    component = dsl.component(function, base_image=base_image(), install_kfp_package=False, artifact_previews=False)
    container = component.component_spec.implementation.container
    arguments = [InputValuePlaceholder("bucket"), InputValuePlaceholder("plan")]
    shell, flags, script, source = container.command
    script = script.replace(EXECUTOR, f"exec env {EXECUTOR}")  # Otherwise SIGTERM would stop at the shell.
    container.command = ["python3", "-P", "-c", BOOTSTRAP, FIRST_PINS, *arguments, shell, flags, script, source]
    return component
