"""The running tpuline as a wheel. It is made from the installed files, since their source may be gone."""

import io
import logging
import stat
import zipfile
from collections.abc import Mapping
from pathlib import Path

from wheel.wheelfile import WheelFile

from tpuline.cloud.storage.bundle import pack_tpuline

WHEEL = "Wheel-Version: 1.0\nGenerator: tpuline\nRoot-Is-Purelib: true\nTag: py3-none-any\n"

# It logs every file that it adds, which would fill a step's log.
logging.getLogger("wheel").setLevel(logging.WARNING)


def write_wheel(folder: Path, version: str, metadata: Mapping[str, str], *further: str) -> Path:
    """`metadata` holds the files of its .dist-info folder. `further` names folders that steps do without."""
    file = folder / f"tpuline-{version}-py3-none-any.whl"
    with WheelFile(file, "w") as wheel, zipfile.ZipFile(io.BytesIO(pack_tpuline(*further))) as bundle:
        for member in bundle.infolist():
            copy = zipfile.ZipInfo(member.filename)
            copy.external_attr = member.external_attr | stat.S_IFREG << 16  # Else pip drops the executable bit.
            wheel.writestr(copy, bundle.read(member), zipfile.ZIP_DEFLATED)
        wheel.writestr("tpuline/py.typed", "")
        for name, text in {**metadata, "WHEEL": WHEEL}.items():
            wheel.writestr(f"{wheel.dist_info_path}/{name}", text)
    return file
