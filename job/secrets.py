"""The job file's `secrets` section, which holds names and never values."""

import re
from typing import Annotated

from pydantic import BeforeValidator

VARIABLE = r"^[A-Za-z_][A-Za-z0-9_]*$"
SECRET = re.compile(r"(projects/[a-z0-9-]{1,30}/secrets/)?[A-Za-z0-9_-]{1,255}")
LIKE_A_VALUE = re.compile(r"[A-Za-z0-9]{30}")
RESERVED = re.compile(r"PATH|HOME|VIRTUAL_ENV|(PYTHON|TPULINE_|LD_).*")
LIKE_A_SECRET = re.compile(
    r"((?<![a-z])(?<!eos_|bos_|pad_|unk_)token|secret|passw(or)?d|(api|access|private|secret|auth)_?key)$",
    re.IGNORECASE,
)
"""A variable's name. A tokenizer's EOS_TOKEN, BOS_TOKEN, PAD_TOKEN and UNK_TOKEN are none."""
MAX_SECRETS = 50


def _names_only(secrets: object) -> object:
    """No message repeats what it refuses, which may be a value."""
    if not isinstance(secrets, dict) or len(secrets) > MAX_SECRETS:
        raise ValueError(f"write at most {MAX_SECRETS} pairs of VARIABLE: SECRET, as in {{HF_TOKEN: hub-token}}")
    for variable, secret in secrets.items():
        if not re.fullmatch(VARIABLE, str(variable)):
            raise ValueError("each key is a variable's name, of letters, digits and _, as in {HF_TOKEN: hub-token}")
        if RESERVED.fullmatch(str(variable)):
            raise ValueError(f"the node itself runs by {variable}: choose another variable")
        if not isinstance(secret, str) or not SECRET.fullmatch(secret) or LIKE_A_VALUE.search(secret):
            raise ValueError(
                f"{variable} takes a secret's name in Secret Manager, such as hub-token or "
                "projects/PROJECT/secrets/hub-token, and never its value"
            )
    return secrets


Secrets = Annotated[dict[str, str], BeforeValidator(_names_only)]


def full_name(secret: str, project: str) -> str:
    return secret if "/" in secret else f"projects/{project}/secrets/{secret}"
