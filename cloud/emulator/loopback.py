"""The HTTP server behind each stand-in, and the errors and pages of Google's JSON APIs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


class HttpError(Exception):
    """An API's error reply. Cloud Storage's have no status."""

    def __init__(self, code: int, message: str, status: str | None = None) -> None:
        self.code = code
        self.body = {"error": {"code": code, "message": message} | ({"status": status} if status else {})}


def not_found(name: str) -> HttpError:
    return HttpError(404, f"Resource '{name}' was not found", "NOT_FOUND")


def invalid(message: str) -> HttpError:
    return HttpError(400, message, "INVALID_ARGUMENT")


def page(key: str, items: list[Json], query: dict[str, str]) -> Json:
    """The token is the last name given, so that a deletion between two pages hides nothing."""
    size = int(query.get("pageSize") or 0) or 50
    rest = sorted((item for item in items if item["name"] > query.get("pageToken", "")), key=lambda item: item["name"])
    more = {"nextPageToken": rest[size - 1]["name"]} if len(rest) > size else {}
    return {key: rest[:size], **more} if rest else {}


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving(handler: type[QuietHandler]) -> Iterator[str]:
    """Yields the address, as http://127.0.0.1:PORT."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
