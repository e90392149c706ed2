"""Downloads an https:// source, and tries again after trouble that may pass."""

import math
from itertools import count
from pathlib import Path

import requests
from requests.exceptions import ChunkedEncodingError, SSLError

from tpuline.cloud.clock import Clock
from tpuline.cloud.rest import is_transient
from tpuline.job.errors import BadInput, TpulineError

BLOCK = 2**20
TRIES = 10
"""A count and not a time, since a large file's first try may break off after hours."""


class Transient(TpulineError):
    """Trouble that another try may not meet."""


def download(url: str, shown: str, file: Path) -> None:
    """`shown` is the address without its secrets. urllib3's own retries would miss a body that breaks off."""
    tries = count(1)
    Clock().retry(
        lambda: _once(url, shown, file), lambda error: isinstance(error, Transient) and next(tries) < TRIES, math.inf
    )


def _once(url: str, shown: str, file: Path) -> None:
    try:
        with requests.get(url, stream=True, timeout=60) as reply, file.open("wb") as stream:
            if not reply.ok:
                answer = f"{shown} answered {reply.status_code} {reply.reason}."
                if is_transient(reply.status_code):
                    raise Transient(f"{answer} Try again later.")
                raise BadInput(f"{answer} Check the address.")
            if reply.headers.get("Content-Type", "").startswith("text/html"):
                raise BadInput(f"{shown} is a web page. Give the address of the raw file.")
            stream.writelines(reply.iter_content(BLOCK))
    except requests.RequestException as error:
        broken = isinstance(error, requests.ConnectionError | requests.Timeout | ChunkedEncodingError)
        kind = Transient if broken and not isinstance(error, SSLError) else TpulineError
        raise kind(f"{shown} could not be downloaded ({type(error).__name__}). Check it, and retry.") from None
