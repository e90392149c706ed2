"""Copies NOAA's Seattle weather out of the vega_datasets package."""

import shutil
from importlib.metadata import distribution
from pathlib import Path


def prepare(folder: Path) -> None:
    # Located, not imported: the package would load pandas.
    shutil.copy(str(distribution("vega_datasets").locate_file("vega_datasets/_data/seattle-weather.csv")), folder)
