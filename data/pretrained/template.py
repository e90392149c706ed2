"""A model's chat template. It is a program from a stranger, so it runs in Jinja's sandbox, as in transformers."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError

from tpuline.job.errors import BadInput

GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
"""A tag of transformers's own, which changes no text."""
MAX_CHARACTERS = 2**25


class Rejected(Exception):
    """The template does not take this conversation. The message is the reason."""


class Template:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        environment.globals.update(
            special_tokens, raise_exception=_reject, strftime_now=lambda form: datetime.now().strftime(form)
        )
        plain = GENERATION.sub(lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", source)
        try:
            self.template = environment.from_string(plain)
        except (TemplateError, RecursionError) as error:
            raise _unusable(f"is not valid Jinja ({error})") from None

    def render(self, conversation: Mapping[str, Any], prompt: bool = False) -> str:
        """With `prompt`, it ends where the assistant's answer begins."""
        parts, length = [], 0
        try:
            for part in self.template.generate({"tools": None, **conversation}, add_generation_prompt=prompt):
                parts.append(part)
                if (length := length + len(part)) > MAX_CHARACTERS:
                    raise _unusable(f"writes over {MAX_CHARACTERS:,} characters for one conversation")
        except (SecurityError, OverflowError, RecursionError) as error:
            raise _unusable(f"does what the sandbox forbids ({error})") from None
        except (TemplateError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise Rejected(str(error)[:200]) from None
        return "".join(parts)


def _reject(reason: str) -> NoReturn:
    raise Rejected(str(reason)[:200])


def _unusable(why: str) -> BadInput:
    return BadInput(f"model.pretrained: its chat template {why}. Correct the template, or choose another model.")
