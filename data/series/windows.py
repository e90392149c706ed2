"""Where a series has windows, and what each may show a model. Training, scoring and `predict` all cut them here.

A window's origin is the first step that it forecasts. The node imports this, so it needs NumPy alone.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tpuline.job.documents.manifest import Manifest

Arrays = dict[str, np.ndarray]

# What comes with a window, beside the model's columns. No column's name begins with a space.
FUTURE = " future"
"""The targets over the horizon: (windows, steps, targets)."""
SEASON = " season"
"""The targets over the season before the origin, or the window if that is longer."""
USUAL_ERROR = " usual error"
"""By target, the mean error of repeating the last season before the split began. MASE is in units of it."""
SERIES, TIME = " series", " time"
"""The series' name, and the origin's time or number."""


def find_origins(valued: np.ndarray, first: int, horizon: int) -> np.ndarray:
    """The steps from `first` on that follow a value, and begin a whole horizon with one. `valued` is one series'."""
    origins, seen = np.arange(max(first, 1), len(valued) - horizon + 1), np.cumsum(valued)
    return origins[valued[origins - 1] & (seen[origins + horizon - 1] > seen[origins - 1])]


def shape_of(manifest: Manifest, name: str) -> tuple[int, ...]:
    """Of a feature in one window. A fact is one value, and so is the time, which is the origin's."""
    panel, window = manifest.panel, manifest.window or 0
    assert panel
    if name == manifest.time or name in panel.facts:
        return ()
    return (window + panel.horizon * (name in panel.known),)


def cut_windows(manifest: Manifest, steps: Arrays, origins: np.ndarray) -> Arrays:
    """Only the time and the known columns reach the origin."""
    window, windows = manifest.window or 0, {}
    for name in manifest.features:
        if shape := shape_of(manifest, name):
            windows[name] = stretches(steps[name], origins - window, *shape)
        else:
            windows[name] = steps[name][origins - (name != manifest.time)]
    return windows


def stretches(values: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    return sliding_window_view(values, length)[starts]


def taken(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """With a missing value where the place is -1."""
    chosen = values[places]
    chosen[places < 0] = {"O": "", "i": 0, "f": np.nan}[values.dtype.kind]
    return chosen
