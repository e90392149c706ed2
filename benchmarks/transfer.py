"""What pretrained models reach on public data, beside what needs none. docs/quality.md has the method."""

import csv
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from benchmarks.figures import report
from benchmarks.quality import DATA, main, tpuline

MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2"
SPLITS = 5
SMOOTHINGS = (1, 0.3, 0.1, 0.03, 0.01)

Messages = list[tuple[str, str]]


def drawn(text: str) -> int:
    """The splits follow from this alone, so that no score can have chosen them."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest())


def write_table(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])


def accuracy(folder: Path, data: dict[str, Any], model: dict[str, Any], **train: Any) -> float:
    job = {"name": "transfer", "data": data | {"split": {"column": "fold"}}, "model": model, "train": train}
    (folder / "job.yaml").write_text(json.dumps(job))
    return 100 * tpuline(folder, "run", "job.yaml")["metrics"]["accuracy"]


def report_mean(name: str, scores: list[float], at_least: float | None = None) -> None:
    report(name, mean(scores), f"% ({', '.join(f'{score:.2f}' for score in scores)})", at_least=at_least)


def sms_splits(number: int) -> dict[str, Messages]:
    """Each message is tested in one split of the five, together with its copies."""
    folds = {2 * number: "test", 2 * number + 1: "test", (2 * number + 2) % (2 * SPLITS): "validation"}
    splits = defaultdict(list)
    for line in (DATA / "tables" / "sms.tsv").read_text("utf-8").strip().split("\n"):
        label, message = line.split("\t", 1)
        splits[folds.get(drawn(message) % (2 * SPLITS), "train")].append((message, label))
    return splits


def naive_bayes(train: Messages, validation: Messages, test: Messages) -> float:
    """Its smoothing is chosen on the validation split, from which it then learns too."""

    def score(smoothing: float, known: Messages, asked: Messages) -> float:
        model = make_pipeline(CountVectorizer(), MultinomialNB(alpha=smoothing))
        return 100 * model.fit(*zip(*known, strict=True)).score(*zip(*asked, strict=True))

    return score(max(SMOOTHINGS, key=lambda each: score(each, train, validation)), train + validation, test)


def sms(folder: Path) -> None:
    data = {"kind": "table", "source": "sms.csv", "target": "label"}
    tuned, hashed, bayes = [], [], []
    for splits in map(sms_splits, range(SPLITS)):
        rows = ((*row, fold) for fold, each in splits.items() for row in each)
        write_table(folder / "sms.csv", ("message", "label", "fold"), rows)
        tuned.append(accuracy(folder, data, {"pretrained": MINILM}))
        hashed.append(accuracy(folder, data, {"recipe": "mlp"}))
        bayes.append(naive_bayes(**splits))
    report_mean("SMS, naive Bayes", bayes)
    report_mean("SMS, hashed words", hashed)
    report_mean("SMS, MiniLM", tuned, at_least=mean(bayes) + 0.01)


def photos(folder: Path) -> None:
    """Of each class's 18 photos, six are for the test and two for validation."""
    source, folds = DATA / "images" / "photos", ["test"] * 6 + ["validation"] * 2 + ["train"] * 10
    data = {"kind": "images", "source": str(source), "labels": "labels.csv"}
    tuned, scratch = [], []
    for number in range(SPLITS):
        rows = []
        for fruit in sorted(source.iterdir()):
            names = sorted((drawn(f"{number} {file.name}"), f"{fruit.name}/{file.name}") for file in fruit.iterdir())
            rows += [(name, fruit.name, fold) for (_, name), fold in zip(names, folds, strict=True)]
        write_table(folder / "labels.csv", ("file", "fruit", "fold"), rows)
        tuned.append(accuracy(folder, data, {"pretrained": "hf://timm/resnet18.a1_in1k"}))
        scratch.append(accuracy(folder, data | {"size": [64, 64]}, {"recipe": "cnn"}, epochs=30, batch_size=16))
    report_mean("photos, cnn from scratch", scratch)
    report_mean("photos, ResNet-18", tuned, at_least=max(95, mean(scratch) + 0.01))


if __name__ == "__main__":
    main(__doc__, sms, photos)
