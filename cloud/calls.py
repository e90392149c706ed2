"""What all calls about nodes share: who calls, where to, and what an error means to the lease."""

import os
import re
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

import google.auth
from google.api_core.exceptions import GoogleAPICallError, from_http_response
from google.auth import credentials, exceptions
from google.auth.transport.requests import AuthorizedSession
from google.protobuf.json_format import ParseError
from requests import RequestException

from tpuline.cloud.nodes import ApiError, Busy, Exists, Missing, WrongState, without_names
from tpuline.cloud.rest import ENDPOINT, SCOPE, is_transient

ONCE: dict[str, Any] = {"timeout": 15, "retry": None}
"""The lease does its own retrying, between renewals."""
REASONS: dict[str, type[ApiError]] = {"rateLimitExceeded": Busy, "resourceNotReady": WrongState}


class _Named(credentials.AnonymousCredentials):
    """Tells the emulator who calls. No real token goes to it."""

    def __init__(self, account: str) -> None:
        super().__init__()
        self.account = account

    def before_request(self, request: object, method: str, url: str, headers: MutableMapping[str, str]) -> None:
        headers["authorization"] = f"Bearer {self.account}"


def connection(account: str) -> dict[str, Any]:
    if endpoint := os.environ.get(ENDPOINT):
        return {"transport": "rest", "client_options": {"api_endpoint": endpoint}, "credentials": _Named(account)}
    return {"transport": "rest"}


class Session:
    """For the few calls that a client library cannot make. Like those, each is one try."""

    def __init__(self, api: str, account: str) -> None:
        self._host = os.environ.get(ENDPOINT) or f"https://{api}.googleapis.com"
        self._session = AuthorizedSession(connection(account).get("credentials") or google.auth.default([SCOPE])[0])

    def ask(self, path: str, body: object = None, **query: str) -> dict[str, Any]:
        """With no body, a GET."""
        method, url = "GET" if body is None else "POST", f"{self._host}/{path}"
        reply = self._session.request(method, url, params=query, json=body, timeout=ONCE["timeout"])
        if not reply.ok:
            raise from_http_response(reply)
        return reply.json()


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except GoogleAPICallError as error:
        raise _meaning(error)(error.message) from error
    except (RequestException, exceptions.TransportError) as error:
        raise Busy(f"Google Cloud did not answer: {error}") from error
    except ParseError as error:  # As when a reply is lost, the call may have taken effect.
        raise Busy(f"Google Cloud's answer could not be read: {error}") from error
    except exceptions.GoogleAuthError as error:
        raise ApiError(f"{error} Run `gcloud auth application-default login`.") from error


def _meaning(error: GoogleAPICallError) -> type[ApiError]:
    """By the reply's status, and by its words only where a status has two meanings."""
    code, status, words = int(error.code or 500), None, without_names(error.message)
    with suppress(AttributeError, LookupError, TypeError, ValueError):  # A proxy's reply is no JSON.
        body = error.response.json()["error"]
        status = body.get("status")
        reason = body["errors"][0]["reason"]  # Compute Engine's older form.
        if reason in REASONS:
            return REASONS[reason]
    if code == 404:
        return Missing
    if code == 409:
        return Exists if status == "ALREADY_EXISTS" or (not status and "exists" in words) else WrongState
    if code == 400 and (status == "FAILED_PRECONDITION" or re.search(r"\bstate\b", words)):
        return WrongState
    # 429 stands both for too many calls and for too many TPUs.
    if code == 429 and ("ForTPUAPI" in words or "capacity" in words):
        return ApiError
    return Busy if is_transient(code) else ApiError
