"""A user's requirements file, resolved for the TPU VM once, so that every attempt installs the same versions.

An index is asked for libtpu only where that is installed. Elsewhere it stays unpinned, and the node gets it as its
framework's dependency.
"""

import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from packaging.utils import canonicalize_name

from tpuline.cloud.catalog.accelerators import accelerator
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.bundle import PACKAGE
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.documents.plan import Plan
from tpuline.job.errors import BadInput
from tpuline.job.script import Lock
from tpuline.trainer.cache import cached_code
from tpuline.trainer.packages.pins import Pins, names_only_packages, parse_pins, pin_lines, requirements_in
from tpuline.trainer.packages.uv import UvFailed, uv

NODE = ("--python-version", "3.11", "--python-platform", "x86_64-manylinux_2_35")
NODE_PINS = {"tensorflow": "tpu-vm.txt", "jax": "jax-vm.txt"}
TPU_BUILD = "tensorflow-tpu"
LIBTPU = ["libtpu", "libtpu-nightly"]
"""Older releases of JAX ask for it by the second name."""
LIBTPU_OF_2_20 = "0.0.14"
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
    file = RequirementsFile(cached_code(bucket, plan.code), section.requirements)
    wanted = (plan.job.name, basis(file.code, file.name), file.name, bool(plan.job.script), provided)
    key = layout.requirements(digest(repr(wanted)))
    if (lock := bucket.find(key, Lock)) is None:
        lock = file.for_script(device) if plan.job.script else file.for_model(provided)
        bucket.save(key, lock)
    return lock


def basis(code: Path, name: str) -> str:
    """What a requirements file's packages depend on: all the code only where the file may point into it."""
    if names_only_packages(_text(code / name)):
        return digest((code / name).read_bytes())
    # Its lock may pin a git commit, which an older tpuline on the same bucket cannot read, so they share none.
    return f"{code.name}, with commits"


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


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
        problem = (
            f"cannot be installed beside the node's TensorFlow {provided['tensorflow']} and the packages pinned to it. "
            "Loosen or remove the line at fault"
        )
        pins = parse_pins(self._resolve(problem, constraints=provided))
        self._refuse_rivals(pins)
        return Lock(file=self.name, pins=pins, left_out=sorted({*provided, *LIBTPU}))

    def for_script(self, device: str) -> Lock:
        """A script has an environment of its own, in which its framework must be the build that drives the device."""
        problem = f"cannot be resolved for a {device} VM (Linux x86-64, Python 3.11). Correct the line at fault"
        if device == "TPU":
            lock = self._for_tpu(problem)
            return self._in_full(lock, problem) if find_spec("libtpu") else lock
        pins = parse_pins(self._resolve(problem))
        if added := [extra for framework, extra in GPU_EXTRAS.items() if framework in pins and device == "GPU"]:
            pins = parse_pins(self._resolve(problem, added))
        return Lock(file=self.name, pins=pins, added=added, left_out=LIBTPU)

    def _for_tpu(self, problem: str) -> Lock:
        resolved = self._resolve(problem)
        pins, asked = parse_pins(resolved), requirements_in(_text(self.code / self.name))
        # `pip freeze` names libtpu itself, and drops the extra that brought it.
        own_libtpu = any(canonicalize_name(each.name) in LIBTPU for each in asked)
        with_extra = any(each.name in TPU_EXTRAS and "tpu" in each.extras for each in requirements_in(resolved))
        if TPU_BUILD not in pins and (own_libtpu or with_extra):
            # JAX or PyTorch/XLA drives the TPU, and any TensorFlow only reads data.
            return Lock(file=self.name, pins=pins)
        self._refuse_rivals(pins)
        if pins.keys() & {"tensorflow", TPU_BUILD}:
            # The plain build has the TPU build's dependencies, less libtpu.
            version = pins.get(TPU_BUILD, node_pins()[TPU_BUILD])
            builds = {"tensorflow": version, TPU_BUILD: version}
            conflict = (
                f"conflicts with the TPU's TensorFlow, {TPU_BUILD} {version}. Write `tensorflow` with no version, "
                "and loosen the line at fault"
            )
            pins = parse_pins(self._resolve(conflict, constraints=builds)) | builds
            if version.startswith("2.20.") and not own_libtpu:
                pins["libtpu"] = LIBTPU_OF_2_20
            return Lock(file=self.name, pins=pins, added=[TPU_BUILD], left_out=["tensorflow"])
        for framework, extra in TPU_EXTRAS.items():
            if framework in pins:
                return Lock(file=self.name, pins=parse_pins(self._resolve(problem, [extra])), added=[extra])
        return Lock(file=self.name, pins=pins)

    def _in_full(self, lock: Lock, problem: str) -> Lock:
        """With libtpu, as the node will install it."""
        build = {name: version for name, version in lock.pins.items() if name == TPU_BUILD}
        resolved = self._resolve(problem, lock.added, constraints=build, preferred=lock.pins, left_out=lock.left_out)
        return lock.model_copy(update={"pins": parse_pins(resolved)})

    def _refuse_rivals(self, pins: Pins) -> None:
        if rivals := sorted(RIVAL_BUILDS & pins.keys()):
            raise BadInput(
                f"{self.name} brings in {rivals[0]}, which would replace the TPU's TensorFlow. "
                "Write `tensorflow` in its place, or remove the package that needs it."
            )

    def _resolve(
        self,
        problem: str,
        added: Sequence[str] = (),
        constraints: Pins | None = None,
        preferred: Pins | None = None,
        left_out: Sequence[str] = LIBTPU,
    ) -> str:
        preferred = node_pins() if preferred is None else preferred
        try:
            return resolve(
                self.code,
                self.name,
                *NODE,
                added=added,
                preferred=preferred,
                constraints=constraints,
                left_out=left_out,
            )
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
) -> str:
    """A requirements file in which each package is pinned, and has the extras that were asked of it."""
    with tempfile.TemporaryDirectory() as scratch:
        extra, pinned = Path(scratch, "added.in"), Path(scratch, "pinned.txt")
        extra.write_text("\n".join(added))
        pinned.write_text("\n".join(pin_lines(preferred)))  # uv keeps what it can of the pins that it finds there.
        options = ["--output-file", str(pinned), "--no-strip-extras", "--python", sys.executable, *platform]
        limits = pin_lines(constraints or {})
        uv(code, "pip", "compile", f"./{name}", extra, *options, constraints=limits, excludes=left_out)
        return pinned.read_text(encoding="utf-8")
