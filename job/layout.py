"""Where everything lies in the bucket. A folder's key has no closing slash."""

import re

from tpuline.job.base import digest

SITE = "site.json"
RUNS = "runs"
CHECKPOINTS = "checkpoints"
NODES = "nodes"
PIPELINE_ROOT = "pipelines"


def slug(text: str, limit: int = 40) -> str:
    """Any text as a key, a label or part of a node's name. Different texts stay different."""
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if plain == text and 0 < len(plain) <= limit:
        return plain
    return f"{plain[: limit - 7].rstrip('-') or 'x'}-{digest(text)[:6]}"


def plan(name: str) -> str:
    return f"plans/{name}.json"


def bundle(name: str) -> str:
    return f"bundles/{name}.zip"


def source(name: str) -> str:
    return f"sources/{name}"


def dataset(name: str) -> str:
    return f"datasets/{name}"


def manifest(name: str) -> str:
    return f"{dataset(name)}/manifest.json"


def verdict(name: str) -> str:
    return f"verdicts/{name}.json"


def record(run: str) -> str:
    return f"{RUNS}/{run}/record.json"


def logs(run: str) -> str:
    """A folder of text files, which read in order of name."""
    return f"{RUNS}/{run}/logs"


def checkpoints(run: str) -> str:
    return f"{CHECKPOINTS}/{run}"


def weights(run: str) -> str:
    """The best weights, once training has finished."""
    return f"{RUNS}/{run}/weights.npz"


def curves(run: str) -> str:
    return f"{RUNS}/{run}/curves.json"


def tensorboard(run: str) -> str:
    return f"{RUNS}/{run}/tensorboard"


def output(run: str) -> str:
    """What a script left, or a generator's samples."""
    return f"{RUNS}/{run}/output"


def export(run: str) -> str:
    """The SavedModel, with model.keras beside its files."""
    return f"{RUNS}/{run}/export"


def exhibit(run: str) -> str:
    return f"{RUNS}/{run}/exhibit.json"


def report(run: str) -> str:
    return f"{RUNS}/{run}/report.html"


def registry(name: str) -> str:
    return f"models/{slug(name)}/registry.json"


def versions(name: str) -> str:
    """TensorFlow Serving's base path: one SavedModel a number."""
    return f"models/{slug(name)}/versions"


def version_claim(name: str, version: int) -> str:
    return f"models/{slug(name)}/claims/{version}"


def serving_config(name: str) -> str:
    return f"models/{slug(name)}/serving.config"


def trained(name: str, fingerprint: str) -> str:
    """Holds the id of the run that finished this data, code and job."""
    return f"models/{slug(name)}/trained/{fingerprint}"


def assignment(node: str) -> str:
    return f"{NODES}/{node}/assignment.json"


def heartbeat(node: str, worker: int) -> str:
    return f"{NODES}/{node}/heartbeat-{worker}.json"


def startup_log(node: str, worker: int) -> str:
    return f"{NODES}/{node}/startup-{worker}.log"


def startup_status(node: str, worker: int) -> str:
    """The startup script's exit status, as text. It exists only once the script has ended."""
    return f"{NODES}/{node}/startup-{worker}.status"


def requirements(name: str) -> str:
    return f"requirements/{name}.json"
