"""OpenAI's chat completions, whole or as a stream of server-sent events."""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic_core import to_json

from tpuline.data.kinds.chat import messages_of
from tpuline.job.errors import BadInput
from tpuline.serving.server.protocol import MAX_TOKENS, validated

if TYPE_CHECKING:
    from tpuline.serving.server.writer import Progress, Writer

USUAL_TOKENS = 1024
UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(["frequency_penalty", "presence_penalty", "logprobs", "top_logprobs"], (0,)),
    **dict.fromkeys(["tools", "functions", "logit_bias"], ([], {})),
    "n": (1,),
    "response_format": ({"type": "text"},),
}
"""These would change the answer, unless they have such a value. Other fields, such as `user`, do not."""


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Chat(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    messages: list[dict[str, Any]] = Field(min_length=1)
    max_tokens: int = Field(USUAL_TOKENS, ge=1, le=MAX_TOKENS)
    max_completion_tokens: int | None = Field(None, ge=1, le=MAX_TOKENS)
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int = Field(default_factory=lambda: secrets.randbits(63))
    stop: list[Annotated[str, Field(min_length=1)]] = Field([], max_length=16)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @field_validator("messages")
    @classmethod
    def _as_in_training(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return messages_of({"messages": messages})

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_several(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop


async def complete(request: web.Request, body: dict[str, Any], writer: "Writer", name: str) -> web.StreamResponse:
    given = {key: value for key, value in body.items() if value is not None}
    if key := next((key for key, idle in UNSUPPORTED.items() if given.get(key, idle[0]) not in idle), None):
        raise BadInput(f"{key}: this server does not support it. Leave it out.")
    chat = validated(Chat, given)
    prompt = await writer.prompt(chat.messages, "messages")
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": name}

    def usage(tokens: int) -> dict[str, int]:
        return {"prompt_tokens": len(prompt), "completion_tokens": tokens, "total_tokens": len(prompt) + tokens}

    length = chat.max_completion_tokens or chat.max_tokens
    async with aclosing(
        writer.write(prompt, length, chat.temperature, chat.seed % 2**64, chat.top_p, chat.stop)
    ) as steps:
        if not chat.stream:
            [last] = [progress async for progress in steps if progress.ending]
            choice = {"index": 0, "message": {"role": "assistant", "content": last.text}, "finish_reason": last.ending}
            whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage(last.tokens)}
            return web.Response(body=to_json(whole), content_type="application/json")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})

        async def send(**fields: object) -> None:
            await response.prepare(request)  # Only now, so that a request that gets no turn has its 503.
            await response.write(b"data: %b\n\n" % to_json(head | {"object": "chat.completion.chunk"} | fields))

        async for delta, last in _deltas(steps):
            await send(choices=[{"index": 0, "delta": delta, "finish_reason": None if delta else last.ending}])
        if chat.stream_options.include_usage:
            await send(choices=[], usage=usage(last.tokens))
        await response.write_eof(b"data: [DONE]\n\n")
        return response


async def _deltas(steps: AsyncIterator["Progress"]) -> AsyncIterator[tuple[dict[str, str], "Progress"]]:
    """The role, what each token adds, and an empty one at the end."""
    sent = None
    async for progress in steps:
        if sent is None:
            sent = 0
            yield {"role": "assistant", "content": ""}, progress
        if added := progress.text[sent:]:
            sent += len(added)
            yield {"content": added}, progress
    yield {}, progress
