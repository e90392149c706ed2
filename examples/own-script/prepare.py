"""Writes Fisher's irises, from the vega_datasets package, as CSV."""

import csv
import json
from importlib.metadata import distribution
from pathlib import Path


def prepare(folder: Path) -> None:
    rows = json.loads(distribution("vega_datasets").locate_file("vega_datasets/_data/iris.json").read_text())
    with (folder / "iris.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
