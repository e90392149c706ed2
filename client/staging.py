"""Jobs and rows as a Python program has them, turned into what the commands take: files, and `KEY=VALUE`."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tpuline.job.errors import BadInput
from tpuline.job.reading import MAX_DEPTH, JobSource

StrPath = str | os.PathLike[str]
Overrides = Mapping[str, Any] | Sequence[str]
Rows = Any
"""A path, or a table of pandas or of any library that speaks Arrow."""


@dataclass
class Staging:
    scratch: Path
    tables: dict[str, str] = field(default_factory=dict)
    """The files that were written for tables, and go with the scratch folder; each with what the caller calls it."""

    def job(self, job: StrPath | Mapping[str, Any]) -> JobSource:
        if not isinstance(job, str | os.PathLike | Mapping):
            raise BadInput(f"A job is the path of a job file, or a dict of its keys, not a {type(job).__name__}.")
        return self._plain(job, ()) if isinstance(job, Mapping) else Path(job)

    def overrides(self, overrides: Overrides) -> list[str]:
        if not isinstance(overrides, Mapping):
            return [overrides] if isinstance(overrides, str) else list(overrides)
        values = {key: self._plain(value, (key,)) for key, value in overrides.items()}
        return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]

    def source(self, rows: Rows, place: str = "rows") -> str:
        if isinstance(rows, str | os.PathLike):
            return os.fspath(rows)
        if not _is_table(rows):
            raise BadInput(f"{place}: give a path, or an Arrow or pandas table, not a {type(rows).__name__}.")
        import pyarrow as pa
        from pyarrow import parquet

        (file := self.scratch / f"table-{len(self.tables)}" / "table.parquet").parent.mkdir()
        try:
            parquet.write_table(_as_arrow(rows), file)
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            cause, fix = ". ".join(map(str, error.args))[:500], "Give each column one name and one plain type."
            raise BadInput(f"{place}: the table cannot be read: {cause}. {fix}") from None
        self.tables[str(file)] = place
        return str(file)

    def _plain(self, value: Any, place: tuple[str, ...]) -> Any:
        """In the types that a job file can hold."""
        if len(place) > MAX_DEPTH:
            raise BadInput(f"{place[0]}: over {MAX_DEPTH} levels. Simplify it.")
        if isinstance(value, Mapping):
            return {key: self._plain(each, (*place, str(key))) for key, each in value.items()}
        if isinstance(value, list | tuple | range):
            return [self._plain(each, (*place, str(index))) for index, each in enumerate(value)]
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays, and a DataFrame's columns.
            return self._plain(value.tolist(), place)
        if isinstance(value, os.PathLike) or _is_table(value):
            return self.source(value, ".".join(place))
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, date):
            return value.isoformat()
        raise BadInput(f"{'.'.join(place)}: a job cannot hold a {type(value).__name__}. Write it as a job file would.")


@contextmanager
def open_staging() -> Iterator[Staging]:
    with TemporaryDirectory(prefix="tpuline-") as scratch:
        yield Staging(Path(scratch))


def _is_table(value: object) -> bool:
    return _is_pandas(value) or hasattr(value, "__arrow_c_stream__")


def _is_pandas(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _as_arrow(rows: Any) -> Any:
    """A DataFrame goes with its index and its types, which the reader of Parquet knows."""
    import pyarrow as pa

    if not _is_pandas(rows):
        return pa.RecordBatchReader.from_stream(rows).read_all()
    frame = rows.rename(columns=str)
    for name, kind in frame.dtypes.items():
        if str(kind) == "category" and kind.categories.inferred_type == "interval":  # The bins of pd.cut.
            frame[name] = frame[name].cat.rename_categories(str)
    return pa.Table.from_pandas(frame, preserve_index=not set(frame.index.names) <= set(frame.columns))
