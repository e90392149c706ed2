"""Copies NOAA's Seattle weather out of the vega_datasets package."""

import math
import random
import shutil
import sys
from datetime import date, timedelta
from pathlib import Path

from tpuline.examples.packages import Unreachable, package_folder

FILE = "seattle-weather.csv"
MADE_UP = "made-up weather, since NOAA's observations could not be fetched."


def prepare(folder: Path) -> None:
    try:
        shutil.copy(package_folder("vega_datasets") / "_data" / FILE, folder)
    except Unreachable:
        # The first example must run on a machine with no network too.
        print(f"{FILE} holds {MADE_UP}", file=sys.stderr)
        (folder / FILE).write_text("date,temp_max,temp_min\n" + "".join(map(_made_up_day, range(1461))))
        job = folder / "job.yaml"
        lines = job.read_text().splitlines(keepends=True)
        job.write_text("".join(f"# Data: {MADE_UP}\n" if line.startswith("# Data:") else line for line in lines))


def _made_up_day(day: int) -> str:
    noise = random.Random(day).gauss
    usual = 16 - 9 * math.cos(day * math.tau / 365.25)
    return f"{date(2012, 1, 1) + timedelta(day)},{usual + noise(0, 2.5):.1f},{usual - 8 + noise(0, 2):.1f}\n"
