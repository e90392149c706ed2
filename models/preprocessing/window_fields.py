"""What a model sees of a window of a panel, known from the manifest alone. windows.py computes it."""

from functools import cached_property

from tpuline.data.series.windows import shape_of
from tpuline.job.documents.manifest import Column, Manifest
from tpuline.models.spec import DAY, INPUT, LONG_CYCLES, Field, categories

# Endings for a column's name, which give the names of further inputs.
OBSERVED = ":observed"
"""Of a target: 1 at a step with a value, and 0 in a gap or before the series began."""
VARIATION = ":variation"
"""Of a target that training never saw negative: the window's scale over its level, where that is positive."""
SCALED = ":scaled"
"""Of a number: scaled by its window, as a target is."""

CYCLES = dict(zip(("day", "week", "year"), (DAY, *LONG_CYCLES), strict=True))


def wave(time: str, part: str, cycle: str) -> str:
    return f"{time}:{part} {cycle}"


def never_negative(column: Column) -> bool:
    return (column.min or 0) >= 0


class WindowFields:
    def __init__(self, manifest: Manifest) -> None:
        assert manifest.panel
        self.manifest, self.horizon, self.calendar = manifest, manifest.panel.horizon, manifest.panel.calendar
        self.features = [*map(manifest.column, manifest.features)]

    @cached_property
    def inputs(self) -> dict[str, Field]:
        if self.manifest.named:
            return self.by_name
        steps = max(field.shape for field in self.by_name.values())
        return {INPUT: Field((*steps, sum(self.widths)))}

    @property
    def widths(self) -> list[int]:
        """Of the inputs, where they lie side by side."""
        return [field.size - 1 if field.dtype == "int32" else 1 for field in self.by_name.values()]

    @cached_property
    def targets(self) -> dict[str, Field]:
        """Unless they go by name, they are one flat tensor: step after step, with the targets of each together."""
        names = self.manifest.targets
        if self.manifest.named:
            return dict.fromkeys(names, Field((self.horizon,), size=self.horizon))
        return {names[0]: Field((size := self.horizon * len(names),), size=size)}

    @cached_property
    def by_name(self) -> dict[str, Field]:
        """The targets come first."""
        targets = self.manifest.targets
        fields = {name: Field(shape_of(self.manifest, name)) for name in targets}
        for column in self.features:
            name, shape = column.name, shape_of(self.manifest, column.name)
            if name in targets:
                fields[name + OBSERVED] = Field(shape)
                if never_negative(column):
                    fields[name + VARIATION] = Field(())
            elif column.type == "category":
                size = len(self.vocabulary(column)) + 1
                fields[name] = Field(shape, "int32", size, counts=column.counts, added=column.added)
            elif name == self.manifest.time:
                fields |= {wave(name, part, cycle): Field(()) for cycle in self.cycles for part in ("sin", "cos")}
            else:
                fields |= dict.fromkeys([name, name + SCALED] if shape else [name], Field(shape))
        return fields

    @cached_property
    def cycles(self) -> dict[str, float]:
        """Those of several steps that training spans twice. A longer one would only name the windows."""
        time = self.manifest.column(str(self.manifest.time))
        step = self.calendar.step * (CYCLES["year"] / 12 if self.calendar.unit == "month" else 1)
        span = (time.max or 0) - (time.min or 0) if time.type == "time" else 0
        return {name: period for name, period in CYCLES.items() if 2 * step <= period <= span / 2}

    def vocabulary(self, column: Column) -> list[str]:
        return column.vocabulary if self.manifest.named else categories(column)
