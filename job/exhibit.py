"""What a report shows of a model's answers on the test split. One of the parts is set."""

from tpuline.job.base import Part, Stored

MAX_POINTS = 500
MAX_CLASSES = 30


class Forecast(Part):
    """The last test examples, in the target's own units."""

    target: str
    truth: list[float]
    predicted: list[float]
    ordered: bool
    """True for a series. A table's rows have no order, and suit a scatter plot."""
    times: list[int] = []
    """Unix seconds, where the series has them."""


class Confusion(Part):
    classes: list[str]
    """The most common ones. Where there are more, a last entry stands for the rest."""
    counts: list[list[int]]
    """counts[true][predicted]"""


class Writing(Part):
    prompt: str
    continuation: str


class Exhibit(Stored):
    forecast: Forecast | None = None
    confusion: Confusion | None = None
    writing: Writing | None = None
    samples: str | None = None
    """A grid of generated images: a PNG file in base64."""
