"""The routes, and the limits on what they take."""

import asyncio
import math
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic_core import from_json, to_json

from tpuline.cloud.log import log as tpuline_log
from tpuline.job.documents.card import SAVED_MODEL
from tpuline.job.errors import BadInput
from tpuline.models.lean import import_keras
from tpuline.serving.server import chat, protocol
from tpuline.serving.server.batching import MAX_WAIT_SECONDS
from tpuline.serving.server.following import Follower, Loaded

MAX_BODY = 32 * 2**20
"""Cloud Run's own limit."""
MAX_REQUESTS = 1024
MAX_HELD = 256 * 2**20
"""The bytes of all requests under way."""
SMALL = 2**14
"""The work on a body of more bytes is done on a thread, so that it holds up no other."""
LOG_SECONDS = 10
MODEL = "/v1/models/{name:[^/]+(?<!:predict)}"
CHAT = "/v1/chat/completions"

log = tpuline_log.getChild("server")
# A client that speaks no HTTP gets its 400, and needs no traceback here.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class Refused(Exception):
    """A status, and the message."""


def load_model(folder: Path) -> Any:
    """An Export, or a Writer."""
    if not (folder / SAVED_MODEL).exists():
        import_keras("jax")
        from tpuline.serving.server.writer import Writer

        return Writer(folder)
    import_keras()
    from tpuline.serving.server.export import Export

    return Export(folder)


class Server:
    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self._held = 0
        self._telling: dict[int, float] = {}
        """By version, when its unknown values were last logged, or next will be."""

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guarded], client_max_size=MAX_BODY)
        for model in MODEL, f"{MODEL}/versions/{{version}}":
            app.router.add_post(f"{model}:predict", self.predict)
            app.router.add_get(f"{model}/metadata", self.metadata)
            app.router.add_get(model, self.status)
        app.router.add_post(CHAT, self.chat)
        app.router.add_get("/v1/models", self.models)
        app.cleanup_ctx.append(self._following)
        return app

    def run(self, listener: socket.socket, ready: Callable[[], None]) -> None:
        """Until a signal comes. Requests under way are then finished."""
        web.run_app(
            self.application(),
            sock=listener,
            backlog=MAX_REQUESTS,
            print=lambda *_: ready(),
            logger=log,
            access_log=None,
            handler_cancellation=True,
            loop=uvloop.new_event_loop(),
        )

    async def predict(self, request: web.Request) -> web.Response:
        body = await _object(request)
        loaded = await self._loaded(request)
        model, large = loaded.model, request.content.total_bytes > SMALL
        examples = await _work(large or model.takes_images, protocol.read_request, body, model.signatures)
        self._tell_of_unknown(loaded)
        outputs = await model.predict(examples, body.get("parameters"))
        answer = await _work(large, lambda: to_json(protocol.response(outputs, "instances" in body)))
        headers = {"X-Model-Version": str(loaded.version.version)}
        return web.Response(body=answer, content_type="application/json", headers=headers)

    async def status(self, request: web.Request) -> web.Response:
        statuses = [protocol.status((await self._loaded(request)).version.version)]
        if (failure := self.follower.failure) and "version" not in request.match_info:
            statuses.append(protocol.status(failure.version.version, failure.error))
        return _json({"model_version_status": statuses})

    async def metadata(self, request: web.Request) -> web.Response:
        loaded = await self._loaded(request)
        return _json(protocol.metadata(request.match_info["name"], loaded.version.version, loaded.model.signatures))

    async def chat(self, request: web.Request) -> web.StreamResponse:
        body = await _object(request)
        name = str(body.get("model") or self.follower.name)[:200]
        if not (model := (await self._loaded(request, name)).model).chats:
            raise BadInput(f"model: '{name}' did not learn from chats. Ask it at /v1/models/NAME:predict.")
        return await chat.complete(request, body, model, name)

    async def models(self, request: web.Request) -> web.Response:
        """OpenAI's list."""
        created = int((await self._loaded(request, self.follower.name)).version.created.timestamp())
        model = {"id": self.follower.name, "object": "model", "created": created, "owned_by": "tpuline"}
        return _json({"object": "list", "data": [model]})

    def _tell_of_unknown(self, loaded: Loaded) -> None:
        """At once, and then with those that have come since, so that a stream of them does not flood the log."""
        unknown, version, loop = loaded.model.unknown, loaded.version.version, asyncio.get_running_loop()

        def tell() -> None:
            for warning in unknown.take():
                self.follower.tell(f"Warning: version {version}: {warning}")

        if unknown.counts and (last := self._telling.get(version, -math.inf)) <= loop.time():
            self._telling[version] = max(loop.time(), last + LOG_SECONDS)
            loop.call_at(self._telling[version], tell)

    async def _loaded(self, request: web.Request, name: str = "") -> Loaded:
        loaded, own = await self.follower.current(), self.follower.name
        if (name := name or request.match_info["name"]) not in self.follower.names:
            raise Refused(404, f"Servable not found for request: Latest({name}). This server has '{own}'.")
        if loaded is None:
            why = f"loads: {failure.error}" if (failure := self.follower.failure) else "is promoted yet."
            raise Refused(503, f"No version of '{own}' {why}")
        if (version := request.match_info.get("version")) and version != (served := str(loaded.version.version)):
            raise Refused(404, f"Servable not found for request: Specific({name}, {version}). It serves {served}.")
        return loaded

    @web.middleware
    async def _guarded(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """Every error is JSON."""
        size = request.content_length or 0
        self._held += (share := max(min(size, MAX_BODY), MAX_HELD // MAX_REQUESTS))
        try:
            if size > MAX_BODY:
                raise web.HTTPRequestEntityTooLarge(MAX_BODY, size)
            if self._held > MAX_HELD:
                raise Refused(503, f"{MAX_REQUESTS:,} requests or {MAX_HELD >> 20} MB are waiting. Try again soon.")
            return await handler(request)
        except Exception as error:
            status, message = _explained(error, request)
            kind = "server_error" if status >= 500 else "invalid_request_error"
            content = {"message": message, "type": kind} if request.path == CHAT else message
            return _json({"error": content}, status, {"Retry-After": "1"} if status == 503 else None)
        finally:
            self._held -= share

    async def _following(self, app: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(self.follower.follow())
        yield
        task.cancel()


def _explained(error: Exception, request: web.Request) -> tuple[int, str]:
    match error:
        case Refused():
            return error.args[0], error.args[1]
        case ConnectionError():
            return 400, "The caller has left."
        case BadInput():
            return 400, str(error)
        case TimeoutError():
            return 503, f"The request waited {MAX_WAIT_SECONDS} seconds for the model. Try again later."
        case web.HTTPRequestEntityTooLarge():
            return 413, f"The body is over the limit of {MAX_BODY >> 20} MB. Send fewer examples at a time."
        case web.HTTPException():
            routes = "POST /v1/models/NAME:predict, and GET /v1/models/NAME and /v1/models/NAME/metadata"
            return error.status, f"There is no {request.method} {request.path[:200]}. The routes are {routes}."
    log.error("A request failed.", exc_info=error)
    return 500, f"The server failed ({type(error).__name__}). Its log has the cause."


async def _object(request: web.Request) -> dict[str, Any]:
    try:
        # Most bodies come with their headers, and a timer costs as much as parsing one.
        async with nullcontext() if request.content.is_eof() else asyncio.timeout(MAX_WAIT_SECONDS):
            body = from_json(await request.read())
    except TimeoutError:
        raise Refused(408, f"The body did not arrive within {MAX_WAIT_SECONDS} seconds.") from None
    except (ValueError, web.RequestPayloadError) as error:
        raise BadInput(f"The body is not valid JSON ({error}). Send one object, in UTF-8.") from None
    if not isinstance(body, dict):
        raise BadInput("""The body is not a JSON object. Send one, such as {"instances": [...]}.""")
    return body


async def _work(long: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    return await asyncio.to_thread(function, *arguments) if long else function(*arguments)


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=to_json(content), status=status, content_type="application/json", headers=headers)
