"""What pretrained models reach on public data, beside what needs none. docs/benchmarks.md has the method."""

import json
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.figures import report
from benchmarks.quality import DATA, main, tpuline
from tpuline.cloud.folder import FolderBucket
from tpuline.data.pretrained.packing import records
from tpuline.job import layout
from tpuline.job.manifest import Manifest
from tpuline.job.record import Record

SMS = {"kind": "table", "source": str(DATA / "tables" / "sms.tsv"), "columns": ["label", "message"], "target": "label"}


def run(folder: Path, data: dict[str, Any], model: dict[str, Any], **train: Any) -> dict[str, Any]:
    (folder / "job.yaml").write_text(json.dumps({"name": "transfer", "data": data, "model": model, "train": train}))
    return tpuline(folder, "run", "job.yaml")


def naive_bayes(train: list[dict[str, list]], test: list[dict[str, list]]) -> float:
    """The accuracy of multinomial naive Bayes on word counts, with the defaults that scikit-learn has."""

    def words(row: dict[str, list]) -> list[str]:
        return re.findall(r"\w\w+", row.get("message", [b""])[0].decode().lower())

    sizes = Counter(row["label"][0] for row in train)
    counts = {
        label: Counter(word for row in train if row["label"] == [label] for word in words(row)) for label in sizes
    }
    known, totals = set().union(*counts.values()), {label: each.total() for label, each in counts.items()}

    def likelihood(label: bytes, row: dict[str, list]) -> float:
        shares = ((counts[label][word] + 1) / (totals[label] + len(known)) for word in words(row) if word in known)
        return math.log(sizes[label]) + sum(map(math.log, shares))

    return sum([max(sizes, key=lambda label: likelihood(label, row))] == row["label"] for row in test) / len(test)


def sms(folder: Path, test: float = 0.1) -> None:
    done = run(folder, SMS | {"split": {"test": test}}, {"pretrained": "hf://sentence-transformers/all-MiniLM-L6-v2"})
    bucket = FolderBucket(folder / "home")
    manifest = bucket.load(layout.manifest(str(bucket.load(layout.record(done["run"]), Record).dataset)), Manifest)
    bayes = naive_bayes(*(list(records(bucket, manifest, split, folder)) for split in ("train", "test")))
    report(f"SMS, naive Bayes, on {manifest.examples['test']} messages", 100 * bayes, "%")
    report("SMS, MiniLM", 100 * done["metrics"]["accuracy"], "%", at_least=100 * bayes + 0.01)


def larger_test(folder: Path) -> None:
    """In the default test split, the two differ by a message or two."""
    sms(folder, 0.3)


def words(folder: Path) -> None:
    report("SMS, hashed words", 100 * run(folder, SMS, {"recipe": "mlp"})["metrics"]["accuracy"], "%")


def photos(folder: Path) -> None:
    """Of each class's 18 photos, every third is for the test, and two of the others for validation."""
    folds = (["train", "train", "test"] * 2 + ["train", "validation", "test"]) * 2
    classes = sorted((source := DATA / "images" / "photos").iterdir())
    files = (pair for each in classes for pair in zip(sorted(each.iterdir()), folds, strict=True))
    rows = (f"{file.relative_to(source)},{file.parent.name},{fold}\n" for file, fold in files)
    (folder / "labels.csv").write_text("file,fruit,fold\n" + "".join(rows))
    data = {"kind": "images", "source": str(source), "labels": "labels.csv", "split": {"column": "fold"}}
    tuned = 100 * run(folder, data, {"pretrained": "hf://timm/resnet18.a1_in1k"})["metrics"]["accuracy"]
    report("photos, ResNet-18", tuned, "%", at_least=95)
    scratch = run(folder, data | {"size": [64, 64]}, {"recipe": "cnn"}, epochs=30, batch_size=16)
    report("photos, cnn from scratch", 100 * scratch["metrics"]["accuracy"], "%", at_most=tuned - 0.01)


if __name__ == "__main__":
    main(__doc__, sms, larger_test, words, photos)
