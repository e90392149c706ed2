"""A host's part of a checkpoint: Orbax writes its arrays, and a list says where each lies in the whole.

Hosts share no folder, and the bucket is reached through tpuline's own client. So each writes an Orbax checkpoint of its
own to its disk. A restore on any number of devices fetches only the hosts' parts that it needs.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tpuline.job.base import Part, Stored
from tpuline.models.weights import misfit
from tpuline.trainer.jax.mesh import Box, Parts, own_boxes

CONTENTS = "contents.json"
ARRAYS = "orbax"


class Entry(Part):
    path: str
    shape: tuple[int, ...]
    """Of the whole array."""
    box: Box


class Contents(Stored):
    entries: list[Entry]
    """Orbax holds them under their numbers in this list."""


def write_parts(folder: Path, arrays: Mapping[str, Parts], like: Mapping[str, jax.ShapeDtypeStruct]) -> None:
    entries = [Entry(path=path, shape=like[path].shape, box=box) for path, parts in arrays.items() for box in parts]
    (folder / ARRAYS).mkdir(parents=True)
    (folder / CONTENTS).write_text(Contents(entries=entries).model_dump_json())
    tree = {str(number): arrays[entry.path][entry.box] for number, entry in enumerate(entries)}
    if tree := {name: array for name, array in tree.items() if array.size}:
        handler, directory = _orbax(folder / ARRAYS)
        handler.save(directory, tree)
        handler.finalize(directory)


def read_parts(
    files: Sequence[str], fetch: Callable[[str], Path], like: Mapping[str, jax.ShapeDtypeStruct]
) -> dict[str, Parts]:
    """This host's parts of each array in `like` that the checkpoint holds."""
    found: dict[str, Parts] = {}
    for host in (name.removesuffix(CONTENTS) for name in files if name.endswith(f"/{CONTENTS}")):
        contents, tree = fetch(host + CONTENTS), None
        for number, entry in enumerate(Contents.model_validate_json(contents.read_bytes()).entries):
            if (wanted := like.get(entry.path)) is None:
                raise misfit(entry.path, "the model has no such weight")
            if wanted.shape != entry.shape:
                raise misfit(entry.path, f"it was saved as {entry.shape}, and is now {wanted.shape}")
            if entry.path not in found:
                found[entry.path] = {box: np.empty(_sizes(box), wanted.dtype) for box in own_boxes(wanted)}
            for box, part in found[entry.path].items():
                shared = tuple((max(a, c), min(b, d)) for (a, b), (c, d) in zip(box, entry.box, strict=True))
                if min(_sizes(shared), default=1) > 0:
                    if tree is None:
                        for name in files:
                            if name.startswith(host + ARRAYS):
                                fetch(name)
                        handler, directory = _orbax(contents.parent / ARRAYS)
                        tree = handler.restore(directory)
                    part[_within(box, shared)] = np.asarray(tree[str(number)])[_within(entry.box, shared)]
    return found


def _sizes(box: Box) -> list[int]:
    return [end - begin for begin, end in box]


def _within(outer: Box, inner: Box) -> tuple[slice, ...]:
    return tuple(slice(begin - first, end - first) for (first, _), (begin, end) in zip(outer, inner, strict=True))


def _orbax(folder: Path) -> tuple[Any, Any]:
    """A handler for which this host is the only one, and the folder as it takes it."""
    import orbax.checkpoint as ocp
    from etils import epath
    from orbax.checkpoint._src.serialization import tensorstore_utils

    class OnAnyHost(ocp.type_handlers.NumpyHandler):
        """Orbax's own takes NumPy arrays to be the same everywhere, and writes them on the first host alone."""

        async def _background_serialize(self, values: Any, infos: Any, args: Any = None) -> None:
            async def write(value: np.ndarray, info: Any) -> None:
                await info.await_path_creation()
                spec = tensorstore_utils.build_array_write_spec(
                    info,
                    global_shape=value.shape,
                    local_shape=value.shape,
                    dtype=value.dtype,
                    use_ocdbt=True,
                    process_index=0,
                )
                await self._open_and_write(value, spec.json, info.ts_context)

            await asyncio.gather(*map(write, values, infos))

    logging.getLogger("absl").setLevel(logging.ERROR)
    host = jax.process_index()
    handler = ocp.PyTreeCheckpointHandler(
        use_compression=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host}),
        type_handler_registry=ocp.type_handlers.create_type_handler_registry(
            (np.ndarray, OnAnyHost(deepcopy_host_arrays=False))
        ),
    )
    return handler, epath.Path(folder)
