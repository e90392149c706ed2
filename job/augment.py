"""The job file's `train.augment` section."""

from pydantic import Field

from tpuline.job.base import Section


class Augment(Section):
    flip: bool = False
    """Mirror half of the images, left to right."""
    rotate: float = Field(0, ge=0, le=180)
    """The largest rotation, in degrees."""
    shift: float = Field(0, ge=0, lt=1)
    """The largest shift, as a share of the image's side."""
    zoom: float = Field(0, ge=0, lt=1)
    """The largest change of scale, as a share of the image's size."""
