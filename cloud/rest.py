"""Plain REST calls to Google's APIs. A node can make them too: they need no client library."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import google.auth
from google.api_core.exceptions import GoogleAPICallError, from_http_response
from google.api_core.retry import Retry
from google.auth import credentials, exceptions
from google.auth.transport.requests import AuthorizedSession, Request
from requests import RequestException, Session

ENDPOINT = "TPULINE_API_ENDPOINT"
SCOPE = "https://www.googleapis.com/auth/cloud-platform"
PATIENCE_SECONDS = 60


def is_transient(status: int) -> bool:
    return status in (408, 429, 499) or status >= 500


def _may_pass(error: Exception) -> bool:
    if isinstance(error, GoogleAPICallError):
        return is_transient(int(error.code or 500))
    return isinstance(error, RequestException | exceptions.TransportError)


class Rest:
    """Calls with the default credentials, to APIs whose client libraries are too heavy to load.

    Raises GoogleAuthError, GoogleAPIError or OSError. What may be passing trouble is tried again.
    """

    def __init__(self, patience: float = PATIENCE_SECONDS) -> None:
        self._retry = Retry(_may_pass, timeout=patience)

    @cached_property
    def credentials(self) -> credentials.Credentials | None:
        return None if os.environ.get(ENDPOINT) else google.auth.default([SCOPE])[0]

    @cached_property
    def session(self) -> Session:
        if os.environ.get(ENDPOINT) or not self.credentials:  # No real token goes to a stand-in.
            return Session()
        self.credentials.refresh(Request())
        return AuthorizedSession(self.credentials)

    def ask(self, api: str, path: str, body: object = None, method: str = "POST", **query: Any) -> dict[str, Any]:
        """With no body, a GET."""
        url = f"{os.environ.get(ENDPOINT) or f'https://{api}.googleapis.com'}/{path}"

        def once() -> dict[str, Any]:
            reply = self.session.request("GET" if body is None else method, url, params=query, json=body, timeout=30)
            if not reply.ok:
                raise from_http_response(reply)
            return reply.json()

        return self._retry(once)()

    def listing(self, api: str, path: str, key: str, **query: Any) -> Iterator[dict[str, Any]]:
        """The items of every page."""
        token = ""
        while True:
            page = self.ask(api, path, pageToken=token, **query)
            yield from page.get(key, [])
            if not (token := page.get("nextPageToken", "")):
                return
