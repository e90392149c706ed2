"""Web addresses. A password or a signature in one is written as ${VARIABLE}, and comes from `secrets`."""

import re
from collections.abc import Collection, Mapping
from urllib.parse import parse_qsl, quote

from tpuline.job.errors import BadInput

WEB = re.compile(
    r"\b(?!gs:|hf:)(?P<scheme>\w{1,20}://)"
    # People paste passwords that hold a slash. After a host's name, digits and a slash are its port.
    r"(?:(?P<user>[^/?#\s]*|(?!(?:localhost|[\w-]*\.[\w.-]*):\d+/)[^/:\s]*:[^@\s]*)@)?"
    r"(?P<place>(?:(?!\w{1,20}://)[^?#\n])*)(?P<query>[?#]\S*)?"
)
PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
SIGNING = re.compile(
    r"(sig|sign|signature|token|jwt|hmac|secret|pass|pwd|passw(or)?d|credentials?|auth|(?<!sort_)key)$", re.I
)
NAMING = re.compile(r"(id|ref|rev|revision|commit|version|sha|file|name|path|dataset|table|query)$", re.I)
RANDOM = re.compile(r"(?=[A-Za-z]{0,99}\d)(?=\d{0,99}[A-Za-z])[A-Za-z0-9]{20}")
PASSWORD_FORM = "https://USER:${DATA_PASSWORD}@HOST/FILE", "{DATA_PASSWORD: data-password}"
SIGNATURE_FORM = "https://HOST/FILE?${DATA_QUERY}", "{DATA_QUERY: data-query}"


def without_secrets(text: str) -> str:
    """As it may be shown: each web address loses its password, and its query, which may be a signature."""
    return WEB.sub(r"\g<scheme>\g<place>", text)


def exposure(source: str, secrets: Collection[str]) -> str | None:
    """What is wrong with a source's address, and the fix. It repeats nothing of the address."""
    if not (web := WEB.match(source.replace(" ", "%20"))):
        return None
    if unknown := [name for name in PLACEHOLDER.findall(source) if name not in secrets]:
        return f"${{{unknown[0]}}} is none of the job's secrets. Add `secrets: {{{unknown[0]}: SECRET}}`."
    user, _, password = (web["user"] or "").partition(":")
    query = parse_qsl(
        PLACEHOLDER.sub("", web["query"] or "")[1:].replace("#", "&").replace(";", "&"), keep_blank_values=True
    )
    # With no password, the user's name is a token.
    if ((password or user) and not PLACEHOLDER.fullmatch(password or user)) or RANDOM.search(PLACEHOLDER.sub("", user)):
        return _advice("a password", *PASSWORD_FORM)
    if any(map(_signs, query)):
        return _advice("a signature or a token", *SIGNATURE_FORM)
    return None


def with_secrets(source: str, values: Mapping[str, str]) -> str:
    """A password is taken as it is typed, and a query as it stands in an address."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in values:
            raise BadInput(f"{without_secrets(source)} needs a secret, which comes from here. Export {found[1]}.")
        before = source[: found.start()]
        if "?" in before:
            return quote(values[found[1]].lstrip("?"), safe="%" if before.endswith("=") else "%&=+/:,;@")
        return quote(values[found[1]], safe="/" if before.count("/") > 2 else "")

    return PLACEHOLDER.sub(value, source)


def _signs(parameter: tuple[str, str]) -> bool:
    name, value = parameter
    return bool((value and SIGNING.search(name)) or (RANDOM.search(value or name) and not NAMING.search(name)))


def _advice(what: str, form: str, secrets: str) -> str:
    return (
        f'the address holds {what}, and a job is stored as plain text. Write "{form}", and add `secrets: {secrets}`. '
        "A local run takes your own variable of that name."
    )
