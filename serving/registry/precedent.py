"""Converts a job's data so that the next model takes what the one in service takes, and its rows keep their splits."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tpuline.cloud.storage.bucket import Bucket
from tpuline.data import dataset
from tpuline.data.checks.sample import named_key
from tpuline.data.checks.shape import lost_columns
from tpuline.data.groups import groups_warning
from tpuline.data.rows.batch import folded
from tpuline.data.rows.inference import Ambiguous
from tpuline.data.settled import carried_over, conventions
from tpuline.job import layout
from tpuline.job.data import KINDS, Data
from tpuline.job.documents.manifest import Manifest
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.registry import Version
from tpuline.job.errors import BadInput
from tpuline.job.problem import Problem
from tpuline.job.schema import Sections
from tpuline.serving.registry.versions import read_registry

SHAPING = {"target", "features", "types", "columns", "weight", "named", "size", "channels"}
SHAPING |= {"time", "series", "known", "horizon", "window"}
"""The keys of `data` whose change asks for other inputs."""


@dataclass
class Precedent:
    """The version in service, and the data behind it."""

    version: Version
    manifest: Manifest
    data: Data
    """The job's, under the names that this version knows."""
    same_job: bool
    has_model: bool
    """A script chooses its own inputs."""
    warnings: list[Problem] = field(default_factory=list)

    @classmethod
    def find(cls, bucket: Bucket, job: Sections) -> Self | None:
        version = read_registry(bucket, job.name).current
        manifest = bucket.find(layout.manifest(version.dataset), Manifest) if version and version.dataset else None
        if not version or not manifest or not job.data or job.data.kind != manifest.kind:
            return None
        names, plan = {column.name for column in manifest.columns}, bucket.find(layout.plan(version.plan), Plan)
        jobs = job, plan.job if plan else job
        now, then = (each.data and each.data.as_named_in(names).model_dump(include=SHAPING) for each in jobs)
        starts = {each.model and each.model.pretrained is None for each in jobs}
        return cls(version, manifest, job.data.as_named_in(names), now == then and len(starts) == 1, bool(job.model))

    def lost(self, new: Manifest) -> dict[str, str]:
        """Columns that changed because the job did are the user's own choice."""
        lost = dict.fromkeys(set(self.manifest.used) - set(new.used), "can no longer be learned from")
        lost |= lost_columns(self.manifest, new)
        return {name: why for name, why in sorted(lost.items()) if self.same_job and name not in self.data.exclude}

    def revised(self, found: Manifest) -> Data | None:
        """The settings that keep to this version, where the job's own would not."""
        keeps_inputs = self.same_job and self.has_model
        settings = self._splits(found) | self._groups(found) | (self._inputs(found) if keeps_inputs else {})
        if settled := carried_over(self.manifest, found, self.data):
            settings["settled"] = settled
        known = {folded(column.name) for column in self.manifest.columns}
        used = settings.get("features", found.features)
        for name in (column.name for column in found.columns if keeps_inputs and column.name not in used):
            if folded(name) not in known or (name in found.features and folded(name) not in map(folded, used)):
                why = f"It is new, and is not used, so that the clients of version {self.version.version} keep working."
                fix = "To use it, list it in data.features with the others. To drop it, list it in data.exclude."
                self.warnings.append(Problem(where=f"column '{name}'", why=why, fix=fix))
        return self.data.model_copy(update=settings) if settings else None

    def narrowed(self) -> Data | None:
        """With this version's features and targets named, where the job leaves them to be guessed."""
        served, data = self.manifest, self.data
        if not (self.same_job and self.has_model) or data.features or served.kind not in ("table", "timeseries"):
            return None
        features = [name for name in served.features if name not in data.exclude]
        return data.model_copy(update={"features": features, "target": data.target or served.target})

    def settling(self) -> Data | None:
        """With this version's decimal marks and date orders, for files that leave them open."""
        settled = conventions(self.manifest)
        return self.data.model_copy(update={"settled": settled}) if settled and not self.data.settled else None

    def _groups(self, found: Manifest) -> dict[str, Any]:
        """The gate would hold it against a new model that it has not learned the groups that this version has."""
        was, now = ([str(each.groups)] if each.groups_held_out else [] for each in (self.manifest, found))
        if was == now or self.data.groups is not None or self.data.key:
            return {}
        if not was:
            self.warnings.append(groups_warning(str(found.groups), held_out=False))
        return {"groups": [name for name in was if name in (column.name for column in found.columns)]}

    def _splits(self, found: Manifest) -> dict[str, Any]:
        if found.kind != "table" or self.data.key or named_key(self.manifest):
            return {}
        there = {*map(folded, found.split_key), *map(folded, self.data.exclude)}
        hashed = [name for name in self.manifest.split_key if folded(name) in there]
        return {} if {*map(folded, hashed)} == {*map(folded, found.split_key)} else {"hashed": hashed}

    def _inputs(self, found: Manifest) -> dict[str, Any]:
        served, settings = self.manifest, dict[str, Any]()
        spelt = {folded(column.name): column for column in found.columns}
        if served.task == "next_token" or served.pretrained != found.pretrained:
            return {}
        if served.image_shape and served.image_shape != found.image_shape:
            settings |= {"size": served.image_shape[:2], "channels": served.image_shape[2]}
        if (served.tokens, served.window) != (found.tokens, found.window):
            settings["window"] = served.tokens or served.window
        if found.kind == "timeseries" and (served.time, served.targets) != (found.time, found.targets):
            settings |= {"time": self.data.time or served.time, "target": self.data.target or served.target}
        # Whole numbers are taken for classes once few distinct ones are left.
        numbers = [name for name in served.targets if served.column(name).type == "integer" and folded(name) in spelt]
        if numbers := [name for name in numbers if spelt[folded(name)].numbered]:
            settings["types"] = self.data.types | dict.fromkeys(numbers, "integer")
        rows = sum(found.examples.values())
        features = [name for name in served.features if folded(name) in spelt and spelt[folded(name)].missing < rows]
        if features and features != found.features and "features" in KINDS[found.kind].keys:
            settings["features"] = features
        return settings


def convert(job: Sections, bucket: Bucket, precedent: Precedent | None, **options: Any) -> Manifest:
    """`options` are those of `dataset.convert`."""
    assert job.data
    if precedent is None:
        return dataset.convert(job.data, bucket, **options)
    for old, new in sorted(precedent.data.rename.items() - job.data.rename.items()):
        why = f"It is read as '{new}', which the clients of version {precedent.version.version} send."
        fix = f"To make that explicit, write {{{old}: {new}}} in data.rename."
        precedent.warnings.append(Problem(where=f"column '{old}'", why=why, fix=fix))
    own = list[Manifest]()

    def revised(found: Manifest) -> Data | None:
        own.append(found)
        return precedent.revised(found)

    try:
        manifest = dataset.convert(precedent.data, bucket, revised=revised, **options)
    except BadInput as error:
        if own:
            return own[0]  # It cannot give the same inputs, and the checks will name the column.
        if isinstance(error, Ambiguous) and (settling := precedent.settling()):
            return convert(job, bucket, replace(precedent, data=settling), **options)
        if not (narrowed := precedent.narrowed()):
            raise
        with suppress(BadInput):  # The fault may lie in a column that the model does not use.
            return dataset.convert(narrowed, bucket, revised=replace(precedent, data=narrowed).revised, **options)
        raise
    # A column that was to split the rows may be gone from the files, and then nothing was gained.
    gained = manifest.model_dump(exclude={"digest", "warnings"}) != own[0].model_dump(exclude={"digest", "warnings"})
    return manifest if gained else own[0]
