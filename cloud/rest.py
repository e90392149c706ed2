"""Calls to Google's JSON APIs as the person at the keyboard, for those whose client libraries are too heavy to load."""

import os
from functools import cached_property
from typing import Any

import google.auth
import requests
from google.api_core import exceptions
from google.api_core.retry import Retry
from google.auth.transport.requests import AuthorizedSession, Request

from tpuline.cloud.clients import ENDPOINT, SCOPE

PATIENCE_SECONDS = 60


class Rest:
    """Raises GoogleAuthError, GoogleAPIError or OSError. What may be passing trouble is tried again."""

    def __init__(self, patience: float = PATIENCE_SECONDS) -> None:
        self._retry = Retry(timeout=patience)

    @cached_property
    def session(self) -> requests.Session:
        if os.environ.get(ENDPOINT):  # No real token goes to a stand-in.
            return requests.Session()
        credentials, _ = google.auth.default([SCOPE])
        credentials.refresh(Request())
        return AuthorizedSession(credentials)

    def ask(self, api: str, path: str, body: object = None, **query: Any) -> dict[str, Any]:
        """A GET, or with a body a POST."""
        url = f"{os.environ.get(ENDPOINT) or f'https://{api}.googleapis.com'}/{path}"

        def once() -> dict[str, Any]:
            reply = self.session.request("GET" if body is None else "POST", url, params=query, json=body, timeout=30)
            if not reply.ok:
                raise exceptions.from_http_response(reply)
            return reply.json()

        return self._retry(once)()
