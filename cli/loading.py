"""Brings a model, and the files to ask it about, into this process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tpuline.job.errors import BadInput


def job_name(name_or_file: str) -> str:
    from tpuline.job.reading import read_job

    return read_job(Path(name_or_file)).name if name_or_file.endswith((".yaml", ".yml")) else name_or_file


@contextmanager
def on_disk(sources: list[str], scratch: Path) -> Iterator[tuple[list[Path], dict[str, str]]]:
    """The paths to read. What lies elsewhere is copied, and a copy goes by its address, in errors too."""
    from tpuline.data.sources import BadSource

    paths, copies = list[Path](), dict[str, str]()
    try:
        for number, source in enumerate(sources):
            fetched = dict(_fetched(source, scratch / str(number))) if "://" in source else {}
            paths += fetched or [Path(source)]
            copies |= {str(copy): address for copy, address in fetched.items()}
        yield paths, copies
    except BadInput as error:
        message = error.args[0] if isinstance(error, BadSource) else str(error)
        for path, address in copies.items():
            message = message.replace(path, address)
        raise BadInput(message) from None


def _fetched(source: str, scratch: Path) -> Iterator[tuple[Path, str]]:
    from tpuline.data.sources import list_files

    scratch.mkdir()
    for index, file in enumerate(list_files(source, scratch)):
        *folders, name = Path(file.name).parts  # One such as year=2024 is a column.
        copy = scratch.joinpath(str(index), *(folder for folder in folders if "=" in folder), name)
        copy.parent.mkdir(parents=True)
        with file.on_disk() as fetched:
            copy.hardlink_to(fetched)
        yield copy, file.origin or file.address


def load(folder: Path) -> Any:
    from tpuline.job.card import CARD, SAVED_MODEL
    from tpuline.models.lean import import_keras

    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # There is no log here for its notices to go to.
    if not (folder / SAVED_MODEL).exists():
        import_keras("jax")
        from tpuline.models.pretrained.decoder import Decoder

        return Decoder(folder)
    import_keras()
    from tpuline.serving.served import Served
    from tpuline.serving.server.export import Export

    return Served(folder) if (folder / CARD).exists() else Export(folder)
