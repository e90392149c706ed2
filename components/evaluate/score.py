"""Scores a SavedModel on raw test examples, each once, beside a baseline that takes no training."""

import base64
import math
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from tpuline.cloud.bucket import Bucket
from tpuline.components.export.served import Served
from tpuline.job.errors import TpulineError
from tpuline.job.exhibit import MAX_CLASSES, MAX_POINTS, Confusion, Exhibit, Forecast, Writing
from tpuline.job.manifest import Manifest
from tpuline.trainer.input.reader import Reader
from tpuline.trainer.picture import grid
from tpuline.trainer.preprocess import inputs_of, raw_dtype

BATCH_VALUES = 2**16
SAMPLE_VALUES = 2**24
MAX_SAMPLES = 1024


class NotComparable(TpulineError):
    """The model cannot take this dataset's examples."""


@dataclass
class Scores:
    metric: str
    value: float
    baseline: float
    baseline_name: str
    losses: np.ndarray
    """One for each test example, in order. Lower is better."""
    exhibit: Exhibit


def score(model: Path, bucket: Bucket, manifest: Manifest) -> Scores:
    """The model may have been trained on another dataset, with the same target."""
    served = Served(model)
    manifest = _as_seen_by(served.card.manifest, manifest)
    with tempfile.TemporaryDirectory() as cache, closing(Reader(bucket, manifest, Path(cache))) as reader:
        if not reader.examples("test"):
            raise NotComparable("The test split holds no example to score. Raise data.split.test, or add data.")
        scorers = {"regression": _numbers, "classification": _classes, "language": _text, "unlabelled": _copies}
        return (_samples if served.card.noise_shape else scorers[manifest.task])(served, reader)


def _as_seen_by(trained: Manifest, data: Manifest) -> Manifest:
    """The data with the model's own features and window. The test targets stay the same."""
    held = {column.name: (raw_dtype(column), column.length, column.type == "time") for column in data.columns}
    needed = {column.name: (raw_dtype(column), column.length, column.type == "time") for column in inputs_of(trained)}
    if (trained.kind, trained.task, trained.target) != (data.kind, data.task, data.target):
        raise NotComparable("The model predicts something other than this data's target.")
    if not needed.items() <= held.items() or (trained.window or 0) > data.examples["train"]:
        raise NotComparable("The model needs columns, or a length of history, that this data lacks.")
    return data.model_copy(update={"features": trained.features, "window": trained.window})


def _batch_size(reader: Reader) -> int:
    return min(1024, max(8, BATCH_VALUES // math.prod(reader.spec.input_shape)))


def _numbers(served: Served, reader: Reader) -> Scores:
    manifest, parts = reader.manifest, []
    target, series = manifest.column(str(manifest.target)), bool(manifest.window)
    dated = manifest.time and manifest.column(manifest.time).type == "time"
    times: list[int] = []
    for columns, _ in reader.raw("test", _batch_size(reader)):
        truth = columns[target.name]
        guess = np.full(len(truth), target.mean)
        if series:
            times = [*times, *map(int, columns[str(manifest.time)][:, -1])][-MAX_POINTS:] if dated else []
            truth, columns = truth[:, -1], {name: values[:, :-1] for name, values in columns.items()}
            guess = reader.preprocessor.last_known(columns[target.name]).numpy()
        parts.append([truth, served(columns)["prediction"], guess])
    truth, predicted, guess = np.hstack(parts)
    losses = np.square(predicted - truth)
    shown = {"truth": truth[-MAX_POINTS:].tolist(), "predicted": predicted[-MAX_POINTS:].tolist()}
    return Scores(
        "rmse",
        math.sqrt(losses.mean()),
        math.sqrt(np.square(guess - truth).mean()),
        "the last known value" if series else "the training mean",
        losses,
        Exhibit(forecast=Forecast(target=target.name, ordered=series, times=times, **shown)),
    )


def _classes(served: Served, reader: Reader) -> Scores:
    target = reader.manifest.column(str(reader.manifest.target))
    pairs: Counter[tuple[bytes, bytes]] = Counter()
    wrong = []
    for columns, _ in reader.raw("test", _batch_size(reader)):
        truth, predicted = columns[target.name], served(columns)["prediction"]
        pairs.update(zip(truth, predicted, strict=True))
        wrong.append(truth != predicted)
    losses = np.concatenate(wrong).astype(np.float64)
    ranked = [target.vocabulary[index] for index in np.argsort(np.negative(target.counts), kind="stable")]
    shown = sorted(ranked if len(ranked) <= MAX_CLASSES else ranked[: MAX_CLASSES - 1])
    places = {name.encode(): place for place, name in enumerate(shown)}
    counts = np.zeros((len(shown) + 1,) * 2, int)
    for (true, chosen), count in pairs.items():
        counts[places.get(true, -1), places.get(chosen, -1)] += count
    classes = [*shown, "(others)"] if counts[-1].any() or counts[:, -1].any() else shown
    commonest = sum(count for (true, _), count in pairs.items() if true == ranked[0].encode())
    confusion = Confusion(classes=classes, counts=counts[: len(classes), : len(classes)].tolist())
    accuracy = float(np.mean(losses == 0))
    return Scores(
        "accuracy", accuracy, commonest / len(losses), "the most common class", losses, Exhibit(confusion=confusion)
    )


def _text(served: Served, reader: Reader) -> Scores:
    column, window = reader.manifest.column("text"), reader.spec.input_shape[0]
    parts, prompt = [], ""
    seen: Counter[int] = Counter()
    for columns, added in reader.raw("test", max(1, _batch_size(reader) // 8)):
        texts = tf.strings.unicode_encode(columns["text"], "UTF-8").numpy()
        new = np.arange(window) >= window - added[:, None]
        parts.append(served({"text": texts}, "score")["loss"][new])
        seen.update(columns["text"][:, 1:][new].tolist())
        prompt = prompt or texts[0].decode()[-32:]
    losses = np.concatenate(parts)
    # One is added to each count, for the characters that training lacks.
    counts = dict(zip(map(ord, column.vocabulary), column.counts, strict=True))
    total = sum(column.counts) + len(counts)
    baseline = sum(times * math.log(total / (counts.get(code, 0) + 1)) for code, times in seen.items()) / len(losses)
    writing = Writing(prompt=prompt, continuation=served.write(prompt, 200, 0.8, 0))
    loss = float(losses.mean(dtype=np.float64))
    return Scores("loss", loss, baseline, "character frequencies", losses, Exhibit(writing=writing))


def _copies(served: Served, reader: Reader) -> Scores:
    """For a model that gives its input back."""
    losses = np.concatenate(
        [
            served({name: values[:, :-1] for name, values in columns.items()} if reader.manifest.window else columns)[
                "error"
            ]
            for columns, _ in reader.raw("test", _batch_size(reader))
        ]
    )
    baseline = _distances(reader, _mean_input(reader)).mean()
    return Scores("loss", float(losses.mean()), float(baseline), "the mean training example", losses, Exhibit())


def _samples(served: Served, reader: Reader) -> Scores:
    """How far each test image is from the nearest of a generator's samples."""
    count = min(MAX_SAMPLES, max(64, SAMPLE_VALUES // math.prod(reader.spec.input_shape)))
    images = served.samples(count, 0)
    if images.shape[1:] != reader.spec.input_shape:
        raise NotComparable(f"The generator makes images of shape {images.shape[1:]}, not {reader.spec.input_shape}.")
    losses = _distances(reader, images.reshape(count, -1) / np.float32(255))
    baseline = _distances(reader, _mean_input(reader)).mean()
    exhibit = Exhibit(samples=base64.b64encode(grid(images[:64])).decode())
    return Scores("loss", float(losses.mean()), float(baseline), "the mean training image", losses, exhibit)


def _mean_input(reader: Reader) -> np.ndarray:
    size = _batch_size(reader)
    x, _ = reader.training(size, 0).take(max(1, min(MAX_SAMPLES // size, SAMPLE_VALUES // BATCH_VALUES)))
    return x.mean(axis=(0, 1)).reshape(1, -1)


def _distances(reader: Reader, candidates: np.ndarray) -> np.ndarray:
    """The mean squared difference between each test input and the candidate nearest to it."""

    def batches() -> Iterator[np.ndarray]:
        lengths = np.square(candidates).sum(axis=1)
        for x, _, weight in reader.evaluation("test", _batch_size(reader)):
            x = x[weight > 0].reshape(-1, candidates.shape[1])
            yield np.square(x - candidates[np.argmin(lengths - 2 * x @ candidates.T, axis=1)]).mean(axis=1)

    return np.concatenate(list(batches()))
