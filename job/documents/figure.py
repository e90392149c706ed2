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


class Band(Part):
    """One series' last test window, in the target's own units. NaN is a step with no value."""

    series: str
    target: str
    origin: str
    """The time of the first step that is forecast."""
    past: list[float]
    truth: list[float]
    prediction: list[float]
    low: list[float] = []
    high: list[float] = []


class Horizon(Part):
    errors: dict[str, list[float]]
    """Of the model and of the baseline: the mean absolute error at each step."""
    quantiles: list[float]
    """A band runs from the first to the last."""
    bands: list[Band]


class Confusion(Part):
    classes: list[str]
    """The most common ones. Where there are more, a last entry stands for the rest."""
    counts: list[list[int]]
    """counts[true][predicted]"""
    target: str = ""


class Writing(Part):
    prompt: str
    continuation: str


class Figure(Stored):
    forecast: Forecast | None = None
    horizon: Horizon | None = None
    confusion: Confusion | None = None
    writing: Writing | None = None
    samples: str | None = None
    """A grid of generated images: a PNG file in base64."""
    further: list["Figure"] = []
    """Those of the targets after the first."""
