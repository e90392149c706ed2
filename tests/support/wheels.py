"""Small packages made on the spot, so that a test of requirements depends on nobody's releases."""

import io
import os
import re
import zipfile
from base64 import b64encode
from contextlib import contextmanager
from importlib.metadata import distribution
from unittest.mock import patch

from tpuline.cloud.emulator.loopback import QuietHandler, serving

ONLY_WHEELS = "--no-index\n--find-links wheels\n"
"""Strangers publish under any name, so a made-up one is taken with these lines, or by its file's path."""
INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")


def wheel(name, version="1.0", requires=(), extras=(), padding=0):
    """A file for a job's folder, which ONLY_WHEELS finds. Its module holds VERSION."""
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"] + [
        f"Provides-Extra: {extra}" for extra in extras
    ]
    files = {
        f"{name}.py": f"VERSION = {version!r}" + "\n" * padding,
        f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {line}" for line in requires]) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return _packed(name, version, "py3-none-any", files)


def installed_wheel(name):
    """A real package, packed again from this environment."""
    found, name, files = distribution(name), name.replace("-", "_"), {}
    for file in found.files:
        if not file.parts[0].endswith(".dist-info") or file.name in ("METADATA", "WHEEL"):
            path = f"{name}-{found.version}.data/scripts/{file.name}" if file.parts[0] == ".." else str(file)
            files |= {} if file.suffix == ".pyc" else {path: file.read_binary()}
    return _packed(name, found.version, re.findall("Tag: (.*)", found.read_text("WHEEL"))[-1], files)


def _packed(name, version, tag, files):
    info = next(path for path in files if path.endswith(".dist-info/WHEEL")).removesuffix("/WHEEL")
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in files.items():
            (member := zipfile.ZipInfo(path)).external_attr = 0o100755 << 16
            archive.writestr(member, text)
    return {f"wheels/{name}-{version}-{tag}.whl": packed.getvalue()}


@contextmanager
def without_mirrors():
    """To uv, an index in the environment comes before the one that a requirements file names."""
    with patch.dict(os.environ):
        for name in INDEX_VARIABLES:
            os.environ.pop(name, None)
        yield


@contextmanager
def serve_index(wheels, refused):
    """Yields a requirements line that names a package index on loopback, and the paths that it was asked for.

    `refused` has a status for the start of a path: /simple/NAME/ is a package's page, and /wheels/NAME its file.
    """
    asked = []
    with serving(_index(wheels, refused, asked)) as endpoint, without_mirrors():
        yield f"--index-url {endpoint}/simple\n", asked


@contextmanager
def serve_private_index(wheels, token):
    """Yields the address of an index that asks for a token as Artifact Registry does, in the stack's form."""
    with serving(_index(wheels, {}, [], b64encode(f"oauth2accesstoken:{token}".encode()).decode())) as endpoint:
        yield f"{endpoint}/simple".replace("//", "//oauth2accesstoken@")


def _index(wheels, refused, asked, credentials=None):
    class Handler(QuietHandler):
        def do_GET(self):
            asked.append(self.path)
            name = self.path.removeprefix("/simple/").strip("/").replace("-", "_")
            page = "".join(f'<a href="/{file}">{file}</a>' for file in wheels if file.startswith(f"wheels/{name}-"))
            content = wheels.get(self.path[1:], page.encode())
            statuses = [status for start, status in refused.items() if self.path.startswith(start)]
            if credentials and self.headers["Authorization"] != f"Basic {credentials}":
                statuses, content = [401], b""
            self.send_response(statuses[0] if statuses else 200 if content else 404)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    return Handler
