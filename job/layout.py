"""Where everything lies in the bucket. A folder's key has no closing slash."""

import re

from tpuline.job.base import digest

DEPLOYMENT = "site.json"
RUNS = "runs"
CHECKPOINTS = "checkpoints"
NODES = "nodes"
PIPELINE_ROOT = "pipelines"
PLANS = "plans"
BUNDLES = "bundles"
FILES = "files"
SOURCES = "sources"
DATASETS = "datasets"
PRETRAINED = "pretrained"
MODELS = "models"
LOCK = "lock.json"
ALL_RUNS = "index/all.json"
PINS = "pins"
"""Holds an object OWNER/DIGEST for each plan or bundle that something outside the bucket starts from."""
STACK_PINS = f"{PINS}/stack"


def slug(text: str, limit: int = 40) -> str:
    """Any text as a key, a label or part of a node's name. Different texts stay different."""
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if plain == text and 0 < len(plain) <= limit:
        return plain
    return f"{plain[: limit - 7].rstrip('-') or 'x'}-{digest(text)[:6]}"


def plan(name: str) -> str:
    return f"{PLANS}/{name}.json"


def bundle(name: str) -> str:
    return f"{BUNDLES}/{name}.zip"


def code(name: str) -> str:
    """The list of a job's files."""
    return f"{BUNDLES}/{name}.json"


def file(name: str) -> str:
    return f"{FILES}/{name}"


def source(name: str) -> str:
    return f"{SOURCES}/{name}"


def pretrained(name: str) -> str:
    return f"{PRETRAINED}/{name}"


def dataset(name: str) -> str:
    return f"{DATASETS}/{name}"


def manifest(name: str) -> str:
    return f"{dataset(name)}/manifest.json"


def verdict(name: str) -> str:
    return f"verdicts/{name}.json"


def pins(owner: str) -> str:
    return f"{PINS}/{slug(owner, 100)}"


def pruned_costs(month: str) -> str:
    return f"costs/{month}.json"


def admissions(name: str) -> str:
    return f"budgets/{slug(name)}.json"


def job_runs(name: str) -> str:
    return f"index/jobs/{slug(name)}.json"


def turns(name: str) -> str:
    return f"turns/{slug(name)}.json"


def idle(stack: str, name: str) -> str:
    return f"idle/{stack}/{slug(name)}.json"


def by_hand(stack: str) -> str:
    return f"by-hand/{stack}.json"


def run(run: str) -> str:
    return f"{RUNS}/{run}"


def record(run: str) -> str:
    return f"{RUNS}/{run}/record.json"


def logs(run: str) -> str:
    """A folder of text files, which read in order of name."""
    return f"{RUNS}/{run}/logs"


def checkpoints(run: str) -> str:
    return f"{CHECKPOINTS}/{run}"


def marker(checkpoint: str, host: int) -> str:
    """In the folder of a model's checkpoint. Each host writes its own, last."""
    return f"{checkpoint}/marker{f'-{host}' if host else ''}.json"


def snapshot(run: str, worker: int) -> str:
    """Names the files of a script's newest checkpoint on one host."""
    return f"{checkpoints(run)}/host-{worker}.json"


def weights(run: str) -> str:
    """The best weights, once training has finished."""
    return f"{RUNS}/{run}/weights.npz"


def refit_weights(run: str) -> str:
    """Where a forecaster is served with other weights than those: they have learned from the test split too."""
    return f"{RUNS}/{run}/refit-weights.npz"


def every_weights(run: str) -> tuple[str, str]:
    return weights(run), refit_weights(run)


def node_scores(run: str) -> str:
    return f"{RUNS}/{run}/scores.json"


def sources(run: str) -> str:
    return f"{RUNS}/{run}/sources.json"


def inherited_manifest(run: str) -> str:
    """The dataset's, with the classes of the version in service, or the scaling of the one that it starts from."""
    return f"{RUNS}/{run}/manifest.json"


def trials(run: str) -> str:
    return f"{RUNS}/{run}/trials.json"


def trial(run: str, number: int) -> str:
    """What stands for the run in the keys of a trial's weights, curves and checkpoints."""
    return f"{run}/trials/{number}"


def curves(run: str) -> str:
    return f"{RUNS}/{run}/curves.json"


def tensorboard(run: str) -> str:
    return f"{RUNS}/{run}/tensorboard"


def output(run: str) -> str:
    """What a script left, or a generator's samples."""
    return f"{RUNS}/{run}/output"


def output_maker(run: str, worker: int) -> str:
    """Holds the digest of the code and command that wrote a host's output."""
    return f"{RUNS}/{run}/output-maker-{worker}"


def earlier_output(run: str, maker: str) -> str:
    return f"{RUNS}/{run}/earlier-output/{maker}"


def export(run: str) -> str:
    """The SavedModel, with model.keras beside its files; or a Hugging Face folder."""
    return f"{RUNS}/{run}/export"


def figure(run: str) -> str:
    return f"{RUNS}/{run}/exhibit.json"


def assessment(run: str) -> str:
    return f"{RUNS}/{run}/assessment.json"


def report(run: str) -> str:
    return f"{RUNS}/{run}/report.html"


def model(name: str) -> str:
    return f"{MODELS}/{slug(name)}"


def server(name: str) -> str:
    """Holds the bundle that the model's endpoint runs."""
    return f"servers/{slug(name)}"


def registry(name: str) -> str:
    return f"{model(name)}/registry.json"


def registry_copy(name: str) -> str:
    """Read only when the registry is lost."""
    return f"{model(name)}/registry-copy.json"


def versions(name: str) -> str:
    """TensorFlow Serving's base path: one SavedModel a number."""
    return f"{model(name)}/versions"


def version(name: str, version: int) -> str:
    return f"{versions(name)}/{version}"


def checksums(name: str, version: int) -> str:
    return f"{model(name)}/checksums/{version}.json"


def version_claim(name: str, version: int) -> str:
    """It outlasts its version, so that no number is used twice."""
    return f"{model(name)}/claims/{version}"


def serving_config(name: str) -> str:
    return f"{model(name)}/serving.config"


def trained(name: str, fingerprint: str) -> str:
    """Holds the id of the run that finished this data, code and job."""
    return f"{model(name)}/trained/{fingerprint}"


def node(node: str) -> str:
    return f"{NODES}/{node}"


def assignment(node: str) -> str:
    return f"{NODES}/{node}/assignment.json"


def heartbeat(node: str, worker: int) -> str:
    return f"{NODES}/{node}/heartbeat-{worker}.json"


def coordinator(node: str, meeting: str) -> str:
    """Holds the port at which the first host awaits the others."""
    return f"{NODES}/{node}/coordinator-{meeting}"


def trial_end(node: str, assignment: str, number: int, worker: int) -> str:
    """Holds the error with which a script's trial ended on one host, or nothing."""
    return f"{NODES}/{node}/trial-{assignment}-{number}-{worker}"


def startup_script(node: str) -> str:
    """A declared node's. It lies where no node may write."""
    return f"startup/{node}.sh"


def startup_log(node: str, worker: int) -> str:
    return f"{NODES}/{node}/startup-{worker}.log"


def startup_status(node: str, worker: int) -> str:
    """The startup script's exit status, as text. It exists only once the script has ended."""
    return f"{NODES}/{node}/startup-{worker}.status"


def requirements(name: str) -> str:
    return f"requirements/{name}.json"
