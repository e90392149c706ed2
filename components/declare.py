"""Makes a KFP component of a step's function."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kfp import dsl
from kfp.dsl.placeholders import InputValuePlaceholder

BOOTSTRAP = Path(__file__).with_name("bootstrap.py").read_text()


def step_component(function: Callable[..., Any]) -> Any:
    """`dsl.component`, with the bootstrap in front, so that no image has to be built.

    The function takes `bucket`, `plan`, `execution` (KFP's job id) and `run` (empty for the job id).
    """
    image = os.environ.get("TPULINE_IMAGE", "python:3.11")
    component = dsl.component(function, base_image=image, install_kfp_package=False, artifact_previews=False)
    container = component.component_spec.implementation.container
    arguments = [InputValuePlaceholder("bucket"), InputValuePlaceholder("plan")]
    container.command = ["python3", "-P", "-c", BOOTSTRAP, *arguments, *container.command]
    return component
