"""Brings a model, and the files to ask it about, into this process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tpuline.job.addresses import without_secrets
from tpuline.job.errors import BadInput


def job_name(name_or_file: str) -> str:
    from tpuline.job.reading import read_job

    return read_job(Path(name_or_file)).name if name_or_file.endswith((".yaml", ".yml")) else name_or_file


@contextmanager
def on_disk(sources: list[str], scratch: Path, tables: dict[str, str]) -> Iterator[tuple[list[Path], dict[str, str]]]:
    """A path for each source. What lies elsewhere or in an archive is copied, and is shown by its address.

    `tables` are the files that stand for a program's tables, with the names to show.
    """
    from tpuline.data.archives import holds_archives
    from tpuline.data.sources import BadSource, local_files

    paths, copies = list[Path](), dict(tables)
    try:
        for number, source in enumerate(sources):
            if "://" not in source and not holds_archives([file.name for file in local_files(source)[1]]):
                paths.append(Path(source))
                continue
            copies |= (fetched := dict(_fetched(source, folder := scratch / str(number) / "files")))
            alone = len(fetched) == 1 and Path(min(fetched)).parent == folder
            paths.append(Path(min(fetched)) if alone else folder)
        yield paths, copies
    except BadInput as error:
        message = error.args[0] if isinstance(error, BadSource) else str(error)
        for path, address in [*copies.items(), *zip(map(str, paths), map(without_secrets, sources), strict=False)]:
            message = message.replace(path, address)
        raise BadInput(message) from None


def _fetched(source: str, folder: Path) -> Iterator[tuple[str, str]]:
    """Under their own names, since a folder's may be a class or a column."""
    from tpuline.data.archives import unpacked
    from tpuline.data.sources import list_files

    folder.mkdir(parents=True)
    for file in unpacked(list_files(source, folder.parent), folder.parent):
        copy = folder.joinpath(*filter(None, file.name.split("/")))
        with file.on_disk() as fetched:
            try:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.hardlink_to(fetched)
            except OSError as error:
                raise BadInput(f"{file.origin or file.address}: {error.strerror}. Give it another name.") from None
        yield str(copy), file.origin or file.address


def load(folder: Path, own_process: bool) -> Any:
    from tpuline.job.documents.card import CARD, SAVED_MODEL
    from tpuline.models.lean import import_keras

    is_language_model = not (folder / SAVED_MODEL).exists()
    if own_process:  # A program's own Keras keeps its backend, and all its features.
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # There is no log here for its notices to go to.
        import_keras("jax" if is_language_model else "tensorflow")
    if is_language_model:
        from tpuline.models.pretrained.decoder import Decoder

        return Decoder(folder)
    from tpuline.serving.served import Served
    from tpuline.serving.server.export import Export

    return Served(folder) if (folder / CARD).exists() else Export(folder)
