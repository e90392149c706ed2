"""Small packages made on the spot, so that a test of requirements depends on nobody's releases."""

import io
import zipfile


def wheel(name, version="1.0", requires=(), extras=()):
    """A file for a job's folder, which `--find-links wheels` finds. Its module holds VERSION."""
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"] + [
        f"Provides-Extra: {extra}" for extra in extras
    ]
    files = {
        f"{name}.py": f"VERSION = {version!r}",
        f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {line}" for line in requires]) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return {f"wheels/{name}-{version}-py3-none-any.whl": packed.getvalue()}
