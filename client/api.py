"""The client. Each method loads what it needs when it is called, so that a command starts quickly."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tpuline.client.console import err
from tpuline.client.results import Result, plain
from tpuline.client.runs.lookup import find_record
from tpuline.client.runs.summary import summarise
from tpuline.client.site import Site
from tpuline.client.staging import Overrides, Rows, StrPath, open_staging
from tpuline.cloud.storage.bucket import in_parallel
from tpuline.components.run import read_records
from tpuline.job.documents.record import Record
from tpuline.job.errors import BadInput

Run = str | Mapping[str, Any]
"""A run's id, a job's name for its newest run, NAME:VERSION, or what a method has returned of a run."""


class Client(Site):
    """Runs and models in a Pulumi stack or, with none, on this machine.

    `stack` is the stack's name, its gs:// bucket, or a file of `pulumi stack output --json`.
    Each method takes its command's options, and returns what `--json` prints. A run that fails is such a result.
    Input that cannot be used raises BadInput, and other trouble TpulineError.
    """

    own_process = False
    """Whether the process is tpuline's alone, so that Keras may be loaded in its quickest way."""

    def run(
        self,
        job: StrPath | Mapping[str, Any] | None = None,
        overrides: Overrides = (),
        *,
        on: str | None = None,
        detach: bool = False,
        force: bool = False,
        resume: Run | None = None,
        again: Run | None = None,
        accept_data: bool = False,
        no_promote: bool = False,
        replicas: int | None = None,
        faults: Sequence[str] = (),
        host: str | None = None,
        namespace: str | None = None,
    ) -> Result:
        """Take a job, given as a path or a dict, from raw data to a scored model. An interrupt cancels the run.

        `overrides` holds job keys, such as {"train.epochs": 3}. `on` is "local", "vertex" or "kfp"; by default it is
        "vertex" in a stack. With `detach`, it returns once the run is submitted.
        """
        from tpuline.client.runs.follow import follow
        from tpuline.client.runs.start import Start, start

        with open_staging() as staging:
            asked = Start(
                job=None if job is None else staging.job(job),
                overrides=staging.overrides(overrides or ()),
                holds_tables=bool(staging.tables),
                on=on or ("vertex" if self.stack else "local"),
                detach=detach,
                force=force,
                resume=_named(resume) if resume else None,
                again=_named(again) if again else None,
                accept_data=accept_data,
                no_promote=no_promote,
                replicas=replicas,
                faults=list(faults),
                host=host,
                namespace=namespace,
            )
            record = start(self, asked)
        return self._outcome(record if detach else follow(self, record))

    def wait(self, run: Run | None = None, timeout: float | None = None) -> Result:
        """Wait for a run's end. An interrupt leaves the run alone, as does the TimeoutError after `timeout` seconds."""
        from tpuline.client.runs.follow import wait

        return self._outcome(wait(self, self.record(run), timeout))

    def cancel(self, run: Run) -> Result:
        """Stop a run at a checkpoint, and delete its nodes. A job's name stands for its live run."""
        from tpuline.client.runs.cancel import cancel

        return summarise(self.bucket, cancel(self, _named(run)))

    def runs(self, name: str | None = None, limit: int | None = None) -> Result:
        """The runs of one job or of all, the newest first."""
        return {"runs": in_parallel(partial(summarise, self.bucket), self.records(name, limit))}

    def show(self, run: Run | None = None) -> Result:
        """A run, with its settings, source files, git commit and user."""
        from tpuline.client.runs.lineage import origin

        return summarise(self.bucket, record := self.as_it_stands(self.record(run))) | origin(self.bucket, record)

    def diff(self, a: Run, b: Run) -> Result:
        """What differs between two runs: settings, code, data and scores."""
        from tpuline.client.runs.lineage import changes

        one, other = self.record(a), self.record(b)
        return {"a": one.run, "b": other.run, "changes": changes(self.bucket, one, other)}

    def logs(self, run: Run | None = None, follow: bool = False, show: Callable[[str], object] | None = None) -> Result:
        """What a run's steps and nodes wrote. `show` takes each part as it comes, in place of the result."""
        from tpuline.client.runs.logs import read_log

        parts: list[str] = []
        record = read_log(self, self.record(run), follow, show or parts.append)
        return {"run": record.run, "log": "".join(parts), "status": record.outcome, "exit_status": record.exit_status}

    def fetch(self, run: Run, folder: StrPath, checkpoint: bool = False) -> Result:
        """Download a run's output or its latest checkpoint. The run may still be active."""
        from tpuline.client.runs.fetch import fetch_run

        record = self.record(run)
        with err.working("Fetching") as tell:
            names = fetch_run(self.bucket, record, Path(folder), checkpoint, tell)
        return plain({"run": record.run, "folder": Path(folder).absolute(), "files": names})

    def report(self, run: Run | None = None, out: StrPath | None = None) -> Result:
        """Write a run's report, by default to report-RUN.html."""
        from tpuline.components.report.page import render_report
        from tpuline.pipelines.code.outputs import note_written

        record = self.as_it_stands(self.record(run))
        (file := Path(out or f"report-{record.run}.html")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(render_report(self.bucket, record), encoding="utf-8")
        note_written([file])
        return {"run": record.run, "path": str(file.absolute())}

    def cost(self, month: str | None = None) -> Result:
        """What each job's nodes cost in a month, written as YYYY-MM. By default, this one."""
        from tpuline.client.upkeep.cost import cost

        return cost(self.bucket, month)

    def prune(self, keep: int = 5, yes: bool = False) -> Result:
        """List old runs, checkpoints, datasets, bundles and versions; with `yes`, delete them."""
        from tpuline.client.upkeep.prune import clean_up

        return clean_up(self.bucket, keep, yes)

    def models(self, name: str) -> Result:
        """A model's versions, and when each was served."""
        from tpuline.client.models.versions import versions

        return versions(self.bucket, name)

    def promote(self, name: str, version: int, *, source: StrPath | None = None, reason: str = "") -> Result:
        """Serve this version, however it scored. With `source`, first copy it from that stack or bucket."""
        from tpuline.client.models.versions import promote

        return promote(self.bucket, name, _number(version), None if source is None else os.fspath(source), reason)

    def rollback(self, name: str, *, reason: str = "") -> Result:
        """Serve the version that was promoted before the current one, until a person promotes another."""
        from tpuline.client.models.versions import roll_back

        return roll_back(self.bucket, name, reason)

    def predict(self, model: StrPath, rows: Rows = None, *, version: int | None = None, **options: Any) -> Result:
        """Predict with a job's current version, or a version's folder. `rows` is a table, a path or a list of paths.

        The options are `out` and `keep`; for text `prompt`, `length`, `temperature` and `seed`; for images `count`.
        """
        from tpuline.client.models.predict import predict

        with open_staging() as staging:
            sources = [staging.source(each) for each in _each(rows)]
            options |= {"keep": _each(options["keep"])} if "keep" in options else {}
            return predict(
                self,
                os.fspath(model),
                sources,
                staging.tables,
                None if version is None else _number(version),
                options,
                self.own_process,
            )

    def evaluate(
        self, name: StrPath, rows: Rows, *, versions: int | Sequence[int] = (), by: str | Sequence[str] = ()
    ) -> Result:
        """Score versions on labelled examples, given as a table or a path; also for each value of the columns `by`."""
        from tpuline.client.models.evaluate import evaluate

        with open_staging() as staging:
            source, numbers = staging.source(rows), [_number(each) for each in _each(versions)]
            return evaluate(self.bucket, os.fspath(name), source, staging.tables, numbers, _each(by), self.own_process)

    def record(self, run: Run | None = None) -> Record:
        """A run's stored record. With no `run`, the newest."""
        return find_record(self.bucket, None if run is None else _named(run))

    def records(self, name: str | None = None, limit: int | None = None) -> list[Record]:
        records = [record for record in read_records(self.bucket) if name in (None, record.name)]
        return [self.as_it_stands(record) for record in records[:limit]]

    def _outcome(self, record: Record) -> Result:
        if record.failure and record.outcome == "failed":
            err.print(f"Error in {record.failure.step}: {record.failure.message}", style="red")
        return summarise(self.bucket, record)


def _named(run: Run) -> str:
    return str(run["run"] if isinstance(run, Mapping) else run)


def _number(version: object) -> int:
    if not str(version).isdecimal():
        raise BadInput(f"A version is a whole number, not {version!r}. `models` lists them.")
    return int(str(version))


def _each(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range) else [] if values is None else [values]
