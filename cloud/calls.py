"""What all calls about nodes and tasks share: who calls, where to, what an error means to the lease, and the log."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from google.api_core.exceptions import GoogleAPICallError
from google.auth import exceptions
from google.protobuf.json_format import ParseError
from requests import RequestException

from tpuline.cloud.auth import ENDPOINT, find_credentials, not_signed_in
from tpuline.cloud.log import log
from tpuline.cloud.nodes import ApiError, Busy, Exists, Missing, Node, WrongState, without_names
from tpuline.cloud.rest import Rest, is_transient

ONCE: dict[str, Any] = {"timeout": 15, "retry": None}
"""The lease does its own retrying, between renewals."""
REASONS: dict[str, type[ApiError]] = {"rateLimitExceeded": Busy, "resourceNotReady": WrongState}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def connection(account: str) -> dict[str, Any]:
    """The arguments of one of Google's clients."""
    emulator = {"client_options": {"api_endpoint": os.environ[ENDPOINT]}} if os.environ.get(ENDPOINT) else {}
    return {"transport": "rest", "credentials": find_credentials(account), **emulator}


def plain_calls(account: str) -> Rest:
    """For the few calls that a client library cannot make. Like those, each is one try."""
    return Rest(patience=0, account=account, timeout=ONCE["timeout"])


def api_call(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Translates a method's errors, and logs it with its first argument, which names the node, task or zone."""

    @wraps(method)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        subject = " ".join([method.__qualname__, *map(str, arguments[1:2])])
        try:
            with translated():
                result = method(*arguments, **keywords)
        except ApiError as error:
            log.debug("%s: %s", subject, type(error).__name__)
            raise
        log.debug("%s: %s", subject, result.status if isinstance(result, Node) else "answered")
        return result

    return call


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
        raise ApiError(not_signed_in(error)) from error


def _meaning(error: GoogleAPICallError) -> type[ApiError]:
    """By the reply's status, and by its words only where a status has two meanings."""
    code, status, words = int(error.code or 500), None, without_names(error.message)
    with suppress(AttributeError, LookupError, TypeError, ValueError):  # A proxy's reply is not valid JSON.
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
