"""A JSON server on loopback, for stand-ins of services."""

import json
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from tpuline.cloud.emulator.loopback import QuietHandler, serving


@contextmanager
def serve_json(answer):
    """Yields the address. `answer(method, path, query, body, token)` returns a status and a reply."""

    class Handler(QuietHandler):
        def respond(self):
            url = urlsplit(self.path)
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            status, reply = answer(self.command, url.path, parse_qs(url.query), body, token)
            content = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_DELETE = respond

    with serving(Handler) as endpoint:
        yield endpoint
