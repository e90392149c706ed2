"""Writes Fisher's irises, from the vega_datasets package, as CSV."""

import csv
import json
from pathlib import Path

from tpuline.examples.packages import package_folder


def prepare(folder: Path) -> None:
    rows = json.loads((package_folder("vega_datasets") / "_data/iris.json").read_text())
    with (folder / "iris.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
