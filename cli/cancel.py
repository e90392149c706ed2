"""`tpuline cancel`."""

import time
from typing import Annotated

import typer

from tpuline.cli.options import AsJson, Stack

# Then this command releases the nodes itself: Vertex AI takes minutes to stop a step, and skips the exit handler.
PATIENCE_SECONDS = 30


def cancel(
    run: Annotated[str, typer.Argument(help="A run's id, or a job's name for its newest run.")],
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Stop a run, at a checkpoint, and delete its nodes. `run --resume` goes on with it later."""
    from tpuline.cli.follow import settle
    from tpuline.cli.holdings import delete_idle
    from tpuline.cli.place import find_bucket, find_deployment
    from tpuline.cli.summary import print_summary
    from tpuline.pipelines.submit import find_record, is_live, open_backend, request_cancel

    bucket, deployment = find_bucket(stack), find_deployment(stack)
    record = find_record(bucket, run)
    if record.ended is None:
        request_cancel(bucket, record, open_backend(record.submission.on if record.submission else "local", deployment))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while is_live(find_record(bucket, record.run), deployment) and time.monotonic() < deadline:
            time.sleep(0.5)
        record = settle(bucket, record.run, stack)
    if delete_idle(stack, deployment, record.name, record.run):
        record = find_record(bucket, record.run)
    print_summary(bucket, record, as_json, stack)
    if record.listing is None or record.listing.left:
        raise typer.Exit(1)
