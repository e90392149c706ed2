"""Runs a job's script on one host. To the agent it looks like the trainer's worker."""

import faulthandler
import signal
import sys
from functools import partial
from pathlib import Path

from tpuline.cloud.secrets import from_variables
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.disk import lacked_room
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.documents.node import Assignment, Progress
from tpuline.job.documents.plan import Plan
from tpuline.job.errors import BadInput, TpulineError
from tpuline.trainer.cache import cached_code
from tpuline.trainer.node.host import Host, host_parser
from tpuline.trainer.node.progress import write_progress
from tpuline.trainer.packages.install import node_environment, stand_in_environment
from tpuline.trainer.packages.resolve import lock_of
from tpuline.trainer.packages.uv import Refused
from tpuline.trainer.script.data import fetch_dataset
from tpuline.trainer.script.execution import Execution
from tpuline.trainer.script.variables import only_here

ONLY_HERE = "Here the script can see your variables {}, which a node will not have. Name them in script.env or secrets."
OLD_AGENT = "This node was made by a tpuline that reads no secrets. Delete it, and `pulumi up` makes a new one."


def run(bucket: Bucket, assignment: Assignment, host: Host, work: Path, file: Path, progress: Progress) -> Progress:
    """`progress` is kept up to date, in the file too."""
    plan = bucket.load(layout.plan(assignment.plan), Plan)
    job = plan.job
    assert job.script and plan.code
    if from_variables(job.secrets).keys() != job.secrets.keys():
        raise BadInput(OLD_AGENT)
    borrowed = only_here(job, cached_code(bucket, plan.code)) if host.stand_in is not None else []
    environment = _environment(bucket, plan, host)
    (work / "data").mkdir(exist_ok=True)
    if assignment.dataset:
        fetch_dataset(bucket, assignment.dataset, work / "data")
    # Back to ignoring a request for stacks, so that the shell inherits that and survives one.
    faulthandler.unregister(signal.SIGUSR1)
    execution = Execution(bucket, assignment, plan, host, work, environment, partial(write_progress, file), progress)
    if job.sweep:
        from tpuline.trainer.script.search import Search

        ending = Search(execution).run()
    else:
        ending = execution.run(job.script, assignment.run)
    ending.warnings += [ONLY_HERE.format(", ".join(borrowed))] if borrowed else []
    return ending


def _environment(bucket: Bucket, plan: Plan, host: Host) -> Path:
    if not (plan.code and (lock := lock_of(bucket, plan))):
        return Path(sys.prefix)
    # An editable install points at this copy, which outlasts the attempt's own.
    code = cached_code(bucket, plan.code)
    return node_environment(code, lock) if host.stand_in is None else stand_in_environment(code, lock)


def main() -> None:
    faulthandler.register(signal.SIGUSR1)
    parser = host_parser(__doc__)
    parser.add_argument("--assignment", type=Path, required=True)
    parser.add_argument("--progress", type=Path, required=True)
    options = parser.parse_args()
    assignment, progress = Assignment.model_validate_json(options.assignment.read_bytes()), Progress()
    try:
        ending = run(
            open_bucket(options.bucket), assignment, Host.of(options), options.work, options.progress, progress
        )
    except (TpulineError, OSError) as error:
        # Trouble with the bucket or the network may pass. A full disk, bad requirements or a refusal would not.
        lasting = isinstance(error, BadInput | Refused) or lacked_room(error)
        ending = progress.failed(str(error), retry=not lasting)
    try:
        write_progress(options.progress, ending)
    except OSError as error:  # On a full disk. The agent then goes by the last output.
        sys.exit(str(error))


if __name__ == "__main__":
    main()
