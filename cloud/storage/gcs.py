"""A Cloud Storage bucket, or a folder in one."""

import base64
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Blob, Client
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY

from tpuline.cloud.auth import find_credentials, not_signed_in
from tpuline.cloud.log import log
from tpuline.cloud.storage.bucket import Bucket, Conflict, Entry
from tpuline.cloud.storage.folder import replacing
from tpuline.job.errors import BadInput, TpulineError

CHUNK_BYTES = 8 * 2**20
TIMEOUT_SECONDS = 60
SLOWEST_UPLOAD = 2**14
"""In bytes a second, for each of the transfers that share a link."""
WRITE_ID = "tpuline-write"


# For its traces, the client would fetch the bucket's metadata, which an account with object roles may not read.
os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")


class GcsBucket(Bucket):
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        name, _, folder = self.url.removeprefix("gs://").partition("/")
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]", name):
            raise BadInput(f"{url} names no bucket. Write gs://NAME, in lower-case letters, digits, '-', '_' and '.'.")
        self._prefix = _inside(folder)
        try:
            client = Client(project=None, credentials=find_credentials(emulator="STORAGE_EMULATOR_HOST"))
        except GoogleAuthError as error:
            raise TpulineError(f"{self.url}: {not_signed_in(error)}") from None
        self._bucket = client.bucket(name)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return GcsBucket, (self.url,)

    def read_with_generation(self, key: str) -> tuple[bytes, int]:
        blob = self._blob(key)
        with self._asking("get", key):
            return blob.download_as_bytes(raw_download=True), blob.generation

    def write(self, key: str, data: bytes, if_generation: int | None = None) -> None:
        blob, limits = self._blob(key, CHUNK_BYTES), _time_limits(len(data))
        blob.metadata = mark = {WRITE_ID: uuid.uuid4().hex}
        with self._asking("create", key):
            try:
                blob.upload_from_string(data, _content_type(key), if_generation_match=if_generation, **limits)
            except exceptions.PreconditionFailed:
                # After a lost reply the client tries again, and fails against its own first try.
                found = self._bucket.get_blob(blob.name)
                if found is None or found.metadata != mark:
                    raise Conflict(key) from None

    def upload(self, file: Path, key: str) -> None:
        limits = _time_limits(file.stat().st_size)
        with self._asking("create", key):
            self._blob(key, CHUNK_BYTES).upload_from_filename(str(file), _content_type(key), **limits)

    def download(self, key: str, file: Path) -> None:
        with self._asking("get", key), replacing(file) as partial:
            # As it is stored: one with Content-Encoding: gzip would otherwise not have its listed checksum.
            self._blob(key).download_to_filename(str(partial), raw_download=True)

    def entry(self, key: str) -> Entry | None:
        with self._asking("get", key):
            blob = self._bucket.get_blob(self._prefix + key) if key else None
        return blob and self._entry(blob)

    def delete(self, key: str) -> None:
        with self._asking("delete", key), suppress(exceptions.NotFound):
            self._blob(key).delete()

    def entries(self, folder: str, begins: str = "", since: str = "") -> Iterator[Entry]:
        inside, fields = self._prefix + _inside(folder), "items(name,size,crc32c,contentEncoding),nextPageToken"
        start = inside + since if since else None
        with self._asking("list", folder):
            for blob in self._bucket.list_blobs(prefix=inside + begins, start_offset=start, fields=fields):
                if not blob.name.endswith("/"):  # The console's marker of an empty folder.
                    yield self._entry(blob)

    def folders(self, folder: str) -> list[str]:
        prefix = self._prefix + _inside(folder)
        with self._asking("list", folder):
            pages = self._bucket.list_blobs(prefix=prefix, delimiter="/", fields="prefixes,nextPageToken").pages
            return sorted(name[len(prefix) : -1] for page in pages for name in page.prefixes)

    def _entry(self, blob: Blob) -> Entry:
        crc32c = int.from_bytes(base64.b64decode(blob.crc32c)) if blob.crc32c else None
        return Entry(blob.name.removeprefix(self._prefix), blob.size, crc32c, blob.content_encoding == "gzip")

    def _blob(self, key: str, chunk_size: int | None = None) -> Blob:
        return self._bucket.blob(self._prefix + key, chunk_size)

    @contextmanager
    def _asking(self, verb: str, key: str) -> Iterator[None]:
        log.debug("storage.objects.%s %s", verb, place := self.locate(key))
        try:
            yield
        except exceptions.NotFound:
            if verb == "get":
                raise FileNotFoundError(place) from None
            raise TpulineError(f"There is no bucket gs://{self._bucket.name}. Check its name.") from None
        except (exceptions.Forbidden, exceptions.Unauthorized) as error:
            account = getattr(self._bucket.client._credentials, "service_account_email", "This account")
            role = "objectViewer" if verb in ("get", "list") else "objectUser"
            raise TpulineError(
                f"{account} was refused storage.objects.{verb} on {place}. "
                f"Grant it roles/storage.{role} on the bucket. Google said: {_reason(error)}"
            ) from None
        except GoogleAuthError as error:
            raise TpulineError(f"{place}: {not_signed_in(error)}") from None
        except (exceptions.GoogleAPIError, DataCorruption) as error:
            if isinstance(error, exceptions.BadRequest) and "requester pays" in _reason(error).lower():
                raise BadInput(
                    f"gs://{self._bucket.name} is a Requester Pays bucket, which tpuline does not use. Copy the data "
                    f"to a bucket of your own: `gcloud storage cp -r --billing-project=PROJECT {place} gs://YOURS`."
                ) from None
            raise TpulineError(f"Cloud Storage failed at {place}: {error}") from None


def _inside(folder: str) -> str:
    return f"{folder}/" if folder else ""


def _time_limits(size: int) -> dict[str, Any]:
    """The client's timeout covers sending a whole chunk. A small write keeps a short one: a lease waits on it."""
    timeout = TIMEOUT_SECONDS + min(size, CHUNK_BYTES) // SLOWEST_UPLOAD
    return {"timeout": timeout, "retry": DEFAULT_RETRY.with_timeout(2 * timeout)}


def _content_type(key: str) -> str:
    """So that a browser shows a report."""
    return "text/html" if key.endswith(".html") else "application/octet-stream"


def _reason(error: exceptions.GoogleAPICallError) -> str:
    """The client's own message wraps this in the request's address. A download's error has a body of plain text."""
    with suppress(ValueError, LookupError, TypeError):
        return str(error.response.json()["error"]["message"])
    return error.response.text[:500]
