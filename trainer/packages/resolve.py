"""A user's requirements file, resolved for the TPU VM once, so that every attempt installs the same versions."""

import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from tpuline.cloud.accelerators import accelerator
from tpuline.cloud.bucket import Bucket
from tpuline.cloud.bundle import PACKAGE
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.errors import BadInput
from tpuline.job.plan import Plan
from tpuline.job.script import Lock
from tpuline.trainer.cache import cached_code
from tpuline.trainer.packages.uv import UvFailed, uv

Pins = dict[str, str]

NODE = ("--python-version", "3.11", "--python-platform", "x86_64-manylinux_2_35")
NODE_PINS = {"tensorflow": "tpu-vm.txt", "jax": "jax-vm.txt"}
TPU_BUILD = "tensorflow-tpu"
NEXT_LIBTPU = "0.0.14"
"""The first that tensorflow-tpu 2.20 allows. It also allows newer ones, with which it aborts on import."""
RIVAL_BUILDS = {
    "tensorflow-cpu",
    "tensorflow-gpu",
    "tensorflow-rocm",
    "intel-tensorflow",
    "tf-nightly",
    "tf-nightly-cpu",
}
TPU_EXTRAS = {"torch-xla": "torch-xla[tpu]", "jax": "jax[tpu]"}
"""What brings the TPU's library to a framework that was named without it."""
GPU_EXTRAS = {"tensorflow": "tensorflow[and-cuda]", "jax": "jax[cuda12]"}
"""The same for CUDA's libraries. PyTorch brings its own."""


def lock_of(bucket: Bucket, plan: Plan) -> Lock | None:
    """The job's resolved requirements, if it has any. Raises BadInput where the node could not install them."""
    section = plan.job.script or plan.job.model
    if not (section and section.requirements and plan.code):
        return None
    device = accelerator(plan.job.rented.type).device
    provided = node_pins(plan.job.engine, device)
    key = layout.requirements(digest(repr((plan.code, section.requirements, bool(plan.job.script), provided))))
    if (lock := bucket.find(key, Lock)) is None:
        file = RequirementsFile(cached_code(bucket, plan.code), section.requirements)
        lock = file.for_script(device) if plan.job.script else file.for_model(provided)
        bucket.save(key, lock)
    return lock


def node_pins(engine: str = "tensorflow", device: str = "TPU") -> Pins:
    """What a node has, as startup.sh installs it. A TPU build of TensorFlow stands for plain `tensorflow`."""
    files = {"TPU": [NODE_PINS[engine]], "CPU": [NODE_PINS["jax"]], "GPU": [NODE_PINS["jax"], "cuda.txt"]}[device]
    pins = parse_pins("".join((PACKAGE / "requirements" / file).read_text() for file in files))
    if device != "TPU":
        del pins["libtpu"]
    return pins if "tensorflow" in pins else pins | {"tensorflow": pins[TPU_BUILD]}


class RequirementsFile:
    def __init__(self, code: Path, name: str) -> None:
        if not (code / name).is_file():
            raise BadInput(f"There is no requirements file {name} in the job file's folder. Put it there.")
        self.code, self.name = code, name

    def for_model(self, provided: Pins) -> Lock:
        """A model shares the trainer's process, so what the node has cannot change."""
        pins = self._resolve(
            f"cannot be installed beside the node's TensorFlow {provided['tensorflow']} and the packages pinned to it. "
            "Loosen or remove the line at fault",
            constraints=provided,
        )
        self._refuse_rivals(pins)
        return Lock(file=self.name, pins=pins, left_out=sorted(provided))

    def for_script(self, device: str) -> Lock:
        """A script has an environment of its own, in which its framework must be the build that drives the device."""
        unresolvable = f"cannot be resolved for a {device} VM (Linux x86-64, Python 3.11). Correct the line at fault"
        pins = self._resolve(unresolvable)
        if device != "TPU":
            added = [extra for framework, extra in GPU_EXTRAS.items() if framework in pins and device == "GPU"]
            return Lock(file=self.name, pins=self._resolve(unresolvable, added=added) if added else pins, added=added)
        if "libtpu" in pins and TPU_BUILD not in pins:
            # JAX or PyTorch/XLA drives the TPU, and any TensorFlow only reads data.
            return Lock(file=self.name, pins=pins)
        self._refuse_rivals(pins)
        if pins.keys() & {"tensorflow", TPU_BUILD}:
            version = pins.get(TPU_BUILD, node_pins()[TPU_BUILD])
            pins = self._resolve(
                f"conflicts with the TPU's TensorFlow, {TPU_BUILD} {version}. Write `tensorflow` with no version, "
                "and loosen the line at fault",
                added=[TPU_BUILD],
                constraints={"tensorflow": version, TPU_BUILD: version},
            )
            return Lock(file=self.name, pins=pins, added=[TPU_BUILD], left_out=["tensorflow"])
        for framework, extra in TPU_EXTRAS.items():
            if framework in pins:
                return Lock(file=self.name, pins=self._resolve(unresolvable, added=[extra]), added=[extra])
        return Lock(file=self.name, pins=pins)

    def _refuse_rivals(self, pins: Pins) -> None:
        if rivals := sorted(RIVAL_BUILDS & pins.keys()):
            raise BadInput(
                f"{self.name} brings in {rivals[0]}, which would replace the TPU's TensorFlow. "
                "Write `tensorflow` in its place, or remove the package that needs it."
            )

    def _resolve(self, problem: str, added: Sequence[str] = (), constraints: Pins | None = None) -> Pins:
        # libtpu's version follows the framework's.
        preferred = {name: version for name, version in node_pins().items() if name != "libtpu"}
        if TPU_BUILD in added:
            preferred["libtpu"] = NEXT_LIBTPU
        try:
            return resolve(self.code, self.name, *NODE, added=added, preferred=preferred, constraints=constraints)
        except UvFailed as error:
            raise error.explained(self.name, problem) from None


def resolve(
    code: Path,
    name: str,
    *platform: str,
    added: Iterable[str],
    preferred: Pins,
    constraints: Pins | None = None,
    left_out: Iterable[str] = (),
) -> Pins:
    with tempfile.TemporaryDirectory() as scratch:
        extra, pinned = Path(scratch, "added.in"), Path(scratch, "pinned.txt")
        extra.write_text("\n".join(added))
        pinned.write_text("\n".join(pin_lines(preferred)))  # uv keeps what it can of the pins that it finds there.
        options = ["--output-file", str(pinned), "--python", sys.executable, *platform]
        limits = pin_lines(constraints or {})
        uv(code, "pip", "compile", f"./{name}", extra, *options, constraints=limits, excludes=left_out)
        return parse_pins(pinned.read_text(encoding="utf-8"))


def parse_pins(text: str) -> Pins:
    return {canonicalize_name(name): version for name, version in re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE)}


def pin_lines(pins: Pins) -> list[str]:
    return [f"{name}=={version}" for name, version in pins.items()]
