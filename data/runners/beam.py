"""Converts on Apache Beam, with the encoders and the shuffle of the local engine, and so to the same bytes.

The work and its outcome pass through the bucket: a job's graph has a size limit, and returns nothing.
"""

import pickle
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tpuline.cloud.auth import access_token
from tpuline.cloud.installer import index_variables
from tpuline.cloud.processes import environment
from tpuline.cloud.storage.bucket import Bucket
from tpuline.cloud.storage.opening import open_bucket
from tpuline.data.arrays import binary
from tpuline.data.conversion import Conversion
from tpuline.data.runners import dataflow
from tpuline.data.shuffle import BatchSource, Pile, Shuffled, Tally, mix, pile_up
from tpuline.data.tfrecord.records import by_split, write_shard
from tpuline.job.data import Split
from tpuline.job.documents.manifest import Shard
from tpuline.job.errors import TpulineError


def run(conversion: Conversion, source: BatchSource) -> Shuffled:
    bucket, scratch = conversion.bucket, f"{conversion.folder}-beam-{uuid.uuid4().hex}"
    if deployment := dataflow.deployment_of(conversion):
        temporary = bucket.locate(scratch)
        runner, options = (
            "DataflowRunner",
            dataflow.options(deployment, temporary, conversion.scratch, conversion.owner),
        )
    else:
        # Beam's default local runner downloads a program to run.
        runner, options = FnApiRunner(), {}
    conversion.progress(f"converting on {'Dataflow' if deployment else 'the local runner of Beam'}")
    try:
        bucket.write(f"{scratch}/work", pickle.dumps(source))
        pipeline = beam.Pipeline(runner, PipelineOptions([], **options))
        _build(pipeline, len(source.inputs), (bucket.url, scratch), conversion.folder)
        # For Dataflow, Beam has pip download the workers' packages.
        with environment(**index_variables(access_token) if deployment else {}):
            job = pipeline.run()
        _finish(job)
        outcome = pickle.loads(bucket.read(f"{scratch}/outcome"))
    finally:
        bucket.delete_folder(scratch)
    if isinstance(outcome, TpulineError):
        raise outcome
    tally, shards = outcome
    return Shuffled(tally, lambda: _keep(bucket, conversion.folder, shards))


def _finish(job: Any) -> None:
    """Beam itself leaves a job running when the wait is interrupted."""
    try:
        job.wait_until_finish()
    except BaseException:
        with suppress(Exception):  # The first cause stands, and the release tries again.
            job.cancel()
        raise


def _build(pipeline: Any, sources: int, scratch: tuple[str, str], folder: str) -> None:
    read = (
        pipeline
        | "Sources" >> beam.Create([sources])
        | "Number" >> beam.FlatMap(lambda count: range(count))
        | "Spread sources" >> beam.Reshuffle()
        | "Read" >> beam.FlatMap(_read, scratch)
        | "Spread batches" >> beam.Reshuffle()
        | "Pile up" >> beam.FlatMap(_pile_up, scratch).with_outputs("tallies", main="piles")
    )
    total = beam.pvalue.AsSingleton(read.tallies | "Tallies" >> beam.combiners.ToList() | "Total" >> beam.Map(_total))
    (
        read.piles
        | "Deal" >> beam.FlatMap(_deal, total)
        | "Gather" >> beam.GroupByKey()
        | "Encode and write" >> beam.Map(_write, total, scratch, folder)
        | "Shards" >> beam.combiners.ToList()
        | "Report" >> beam.Map(_report, total, scratch)
    )


@lru_cache(maxsize=1)
def _opened(scratch: tuple[str, str]) -> tuple[Bucket, BatchSource]:
    bucket = open_bucket(scratch[0])
    return bucket, pickle.loads(bucket.read(f"{scratch[1]}/work"))


def _read(number: int, scratch: tuple[str, str]) -> Iterator[Any]:
    # Bad input travels as a value. Raised, it would be retried, and come back as a worker's traceback.
    try:
        yield from _opened(scratch)[1].batches(number)
    except TpulineError as error:
        yield (number, 2**62), error


def _pile_up(placed: Any, scratch: tuple[str, str]) -> Iterator[Any]:
    place, outcome = placed
    if not isinstance(outcome, TpulineError):
        try:
            pile, packed, outcome = pile_up(_opened(scratch)[1], *placed)
            yield pile, packed.tobytes()
        except TpulineError as error:
            outcome = error
    yield beam.pvalue.TaggedOutput("tallies", (place, outcome))


def _total(tallies: list[Any]) -> Any:
    """Merged in the source's order, since sums of floats depend on it."""
    total = Tally()
    for _, tally in sorted(tallies, key=lambda placed: placed[0]):
        if isinstance(tally, TpulineError):
            return tally
        total.merge(tally)
    return total


def _deal(piled: Any, total: Any) -> Iterator[tuple[tuple[str, int], Any]]:
    pile: Pile = piled[0]
    for split, count in total.shard_counts().items() if isinstance(total, Tally) else ():
        for index in range(count):
            if len(offsets := pile.slice(split, index, count)) > 1:
                yield (split, index), (pile.place, np.diff(offsets), piled[1][offsets[0] : offsets[-1]])


def _write(gathered: Any, total: Any, scratch: tuple[str, str], folder: str) -> Any:
    ((split, index), pieces), (bucket, source) = gathered, _opened(scratch)
    _, lengths, packed = zip(*sorted(pieces, key=lambda piece: piece[0]), strict=True)
    dealt = binary(np.concatenate([[0], *lengths]).cumsum(), b"".join(packed))
    return split, write_shard(bucket, folder, split, index, mix(dealt, total.slot, source.seed, (split, index)))


def _report(shards: list[Any], total: Any, scratch: tuple[str, str]) -> None:
    outcome = (total, by_split(sorted(shards, key=lambda shard: shard[1].path))) if isinstance(total, Tally) else total
    _opened(scratch)[0].write(f"{scratch[1]}/outcome", pickle.dumps(outcome))


def _keep(bucket: Bucket, folder: str, shards: dict[Split, list[Shard]]) -> dict[Split, list[Shard]]:
    """The shards are already written. An earlier pass, with other column types, may have left more."""
    wanted = {f"{folder}/{shard.path}" for split in shards.values() for shard in split}
    for key in [entry.key for entry in bucket.entries(folder) if entry.key.endswith(".tfrecord")]:
        if key not in wanted:
            bucket.delete(key)
    return shards
