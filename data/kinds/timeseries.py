"""A time series. Several series, or one with a horizon, are a panel."""

from dataclasses import replace

from tpuline.data.conversion import Conversion
from tpuline.data.rows.files import passed_over
from tpuline.data.series.order import TimeFound
from tpuline.data.series.panel import convert_panel
from tpuline.data.series.single import convert_single
from tpuline.job.documents.manifest import Manifest


def convert(conversion: Conversion) -> Manifest:
    convert_series = convert_panel if conversion.data.is_panel else convert_single
    try:
        manifest = convert_series(conversion)
    except TimeFound as found:
        manifest = convert_series(replace(conversion, data=conversion.data.model_copy(update={"time": found.args[0]})))
        manifest.notes.append(f"'{manifest.time}' is taken for the time. To choose another column, set data.time.")
    manifest.warnings += passed_over(conversion.listings.values())
    return manifest
