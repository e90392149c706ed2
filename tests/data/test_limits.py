"""Input past the stated limits is refused without being read, in a process that could not hold it."""

import gzip
import struct
import subprocess
import sys
import zlib

from support.datasets import picture

CAPPED = """
import os, resource, sys, tempfile
from pathlib import Path
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # Each thread's stack counts.
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data import dataset
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

resource.setrlimit(resource.RLIMIT_DATA, (600 * 2**20,) * 2)
for kind, source in zip(sys.argv[2::2], sys.argv[3::2]):
    try:
        dataset.convert(Data(kind=kind, source=source, max_bad=0), FolderBucket(Path(sys.argv[1])))
    except BadInput as error:
        print(error)
"""


def png_of(side):
    """A header that promises a vast image."""
    header = b"IHDR" + struct.pack(">II", side, side) + picture(0)[24:29]
    return picture(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture(0)[33:]


def test_a_vast_line_cell_or_image_is_refused_under_a_cap_on_memory(written, tmp_path):
    def vast(start, filling, name):
        """Two gigabytes, once unpacked."""
        return written(gzip.compress(start) + gzip.compress(filling * (2**20 // len(filling))) * 2048, name)

    for side in 9_000, 12_000, 100_000:
        written(png_of(side), f"set/{side}.png")
    with written(picture(0), "set/long.png").open("ab") as stream:
        stream.truncate(700 * 2**20)
    rows = b"a,b\n" + b"1,2\n" * 500
    sources = [
        ("table", vast(b"", b"x", "header.csv.gz")),
        ("table", vast(rows, b"x", "line.csv.gz")),
        ("timeseries", vast(rows + b'1,"', b"x" * 99 + b"\n", "cell.csv.gz")),
        ("table", vast(b'{"a": 1}\n{"a": "', b"x", "line.jsonl.gz")),
        ("images", tmp_path / "set"),
    ]
    arguments = [tmp_path / "out", *(part for source in sources for part in source)]
    done = subprocess.run([sys.executable, "-c", CAPPED, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for message in [
        "header.csv.gz, line 1 is over the limit of 4 MB",
        "line.csv.gz, line 502 is over the limit of 4 MB",
        "cell.csv.gz, line 502: a quote opens here, and does not close within the limit of 4 MB",
        "line.jsonl.gz, line 2 is over the limit of 4 MB",
        "long.png: 700 MB is over the limit of 128 MB",
        *(f" {side}.png: it is over the limit of 64 million pixels" for side in (9_000, 12_000, 100_000)),
    ]:
        assert message in done.stdout
