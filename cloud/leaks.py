"""Finds a private key or Google credentials in a file, whatever its name, before the file is uploaded."""

import re
from pathlib import Path

from tpuline.cloud.masking import windows

OVERLAP_BYTES = 2**14
KEY_STORES = (".p12", ".pfx", ".jks")
"""Binary, with nothing to search for."""
PRIVATE_KEYS = [
    # The header alone is no key: code that reads keys has it too.
    re.compile(rb"""PRIVATE KEY(?: BLOCK)?-----(?:(?:[ \r]*\n|\\+[nr])\s*[\w+/]|[\s"'\\nr+,]{0,80}[\w+/]{40})"""),
    re.compile(rb"PuTTY-User-Key-File-\d: \w"),
]
GOOGLE_TOKENS = [
    re.compile(rb"AIza(?<![\w+/-]AIza)[\w-]{35}(?![\w+/-])"),
    re.compile(rb"GOCSPX-[\w-]{20}"),
    re.compile(rb"ya29\.[\w.-]{40}"),
]
GOOGLE_FILE = (b"service_account", b"authorized_user", b".apps.googleusercontent.com")
SECRET_FIELDS = [
    re.compile(field + rb"""\\?["']\s*:\s*\\?["'][^"'\\<{$.]""")
    for field in (b"private_key", b"refresh_token", b"client_secret")
]


def credentials_in(file: Path) -> str | None:
    """What the file holds, as it lies or compressed, in words."""
    if file.suffix.lower() in KEY_STORES:
        return "a private key"
    for window in windows(file, OVERLAP_BYTES):
        text = window.replace(b"\0", b"")  # PowerShell saves text as UTF-16.
        signs_in = any(word in text for word in GOOGLE_FILE) and any(field.search(text) for field in SECRET_FIELDS)
        if signs_in or any(token.search(text) for token in GOOGLE_TOKENS):
            return "Google credentials"
        if any(key.search(text) for key in PRIVATE_KEYS):
            return "a private key"
    return None
