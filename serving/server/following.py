"""Keeps the promoted version loaded. A new one takes the old one's place only once it has loaded."""

import asyncio
import gc
import math
import shutil
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.documents.registry import Registry, Version
from tpuline.job.errors import TpulineError
from tpuline.serving.registry.versions import download_model, existing_registry, model_folder

LOOK_SECONDS = 1
RETRY_SECONDS = 30
STALE_SECONDS = 5


@dataclass
class Loaded:
    version: Version
    model: Any


@dataclass
class Failure:
    version: Version
    error: str
    time: float


class Follower:
    def __init__(
        self, bucket: Bucket, name: str, pinned: int | None, load: Callable[[Path], Any], tell: Callable[[str], None]
    ) -> None:
        self.bucket, self.name, self.pinned, self.load, self.tell = bucket, name, pinned, load, tell
        self.names = {name, layout.slug(name)}
        """TensorFlow Serving knows the model by its folder's."""
        self.loaded: Loaded | None = None
        self.failure: Failure | None = None
        self._trouble = ""
        self._asked = self._looked = -math.inf
        self._looking: asyncio.Task[None] | None = None

    def start(self, wait: bool) -> None:
        """Loads the first model. With `wait`, it is no error that there is none yet."""
        if wait:
            return self.look()
        model_folder(self.bucket, self.name, self.pinned)
        self._adopt(existing_registry(self.bucket, self.name))
        if self.failure and not self.loaded:
            raise TpulineError(f"No promoted version of '{self.name}' loads. Train it again, or promote another.")
        return None

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            await asyncio.wait([self._look_aside()])

    async def current(self) -> Loaded | None:
        """Cloud Run gives an instance CPU only during a request. So the first one after a pause waits for a look."""
        now = time.monotonic()
        last, self._asked = max(self._asked, self._looked), now
        if now - last > STALE_SECONDS:
            await asyncio.wait([self._look_aside()], timeout=STALE_SECONDS)
        return self.loaded

    def _look_aside(self) -> asyncio.Task[None]:
        if not self._looking or self._looking.done():
            self._looking = asyncio.create_task(asyncio.to_thread(self.look))
        return self._looking

    def look(self) -> None:
        """It never raises: whatever the bucket does, the loaded model goes on answering."""
        try:
            if registry := self.bucket.find(layout.registry(self.name), Registry):
                self._adopt(registry)
            self._trouble = ""
        except Exception as error:
            if str(error) != self._trouble:
                self.tell(f"Warning: promotions cannot be followed for now. {error}")
            self._trouble = str(error)
        self._looked = time.monotonic()

    def _adopt(self, registry: Registry) -> None:
        """With no model yet, one that was promoted earlier stands in for one that fails."""
        self.names = self.names | {registry.name}
        numbers = registry.promoted[::-1] if self.pinned is None else [self.pinned]
        wanted = [registry.version(number) for number in (numbers[:1] if self.loaded else numbers)]
        if not wanted or _same(self.loaded, wanted[0]):
            self.failure = None
            return
        if self.failure and _same(self.failure, wanted[0]) and time.monotonic() < self.failure.time + RETRY_SECONDS:
            return
        for version in wanted:
            error = self._swap(version)
            if version is wanted[0]:
                self.failure = Failure(version, error, time.monotonic()) if error else None
            if self.loaded:
                return

    def _swap(self, version: Version) -> str:
        """Returns why it failed, if it did. Requests under way keep the model that they began with."""
        gc.collect()  # The model before the last is in reference cycles.
        folder = Path(mkdtemp(prefix="tpuline-"))
        try:
            download_model(self.bucket, self.name, version.version, folder)
            model = self.load(folder)
        except Exception as error:  # TensorFlow answers damage with errors of many types.
            shutil.rmtree(folder)
            cause = (str(error).strip() or type(error).__name__).splitlines()[0][:500]
            stays = f" Version {self.loaded.version.version} goes on answering." if self.loaded else ""
            self.tell(f"Warning: version {version.version} does not load: {cause}{stays}")
            return cause
        weakref.finalize(model, shutil.rmtree, folder, ignore_errors=True)
        self.loaded = Loaded(version, model)
        self.tell(f"Version {version.version} is loaded.")
        return ""


def _same(held: Loaded | Failure | None, version: Version) -> bool:
    """A bucket that was deleted and filled anew has the same numbers."""
    return held is not None and (held.version.version, held.version.created) == (version.version, version.created)
