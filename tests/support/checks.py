"""Two deliveries of some data, converted and compared."""

from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from support.datasets import Dataset
from tpuline.data.checks.comparison import Comparison
from tpuline.data.checks.sample import sample_of

NUMBERS = count()


def customers(rows, first=0):
    """Made up. Any stretch of them is the same in every call."""
    random = np.random.default_rng(0)
    columns = {
        "id": np.arange(20_000),
        "age": random.normal(40, 12, 20_000).clip(18).round(),
        "spent": random.lognormal(3, 1, 20_000).round(2),
        "refund": (random.exponential(50, 20_000) * (random.random(20_000) < 0.1)).round(2),
        "plan": random.choice(["basic", "plus", "pro"], 20_000, p=[0.6, 0.3, 0.1]),
    }
    churn = np.where(columns["age"] + random.normal(0, 8, 20_000) > 50, "yes", "no")
    return pd.DataFrame(columns | {"churn": churn})[first : first + rows].copy()


def saved(folder, content, suffix=".csv"):
    file = folder / f"delivery-{next(NUMBERS)}{suffix}"
    file.write_text(content if isinstance(content, str) else content.to_csv(index=False), "utf-8")
    return file


def compared(folder, old, new, kind="table", **data):
    """Of tables, texts or paths."""
    sources = (each if isinstance(each, Path | dict) else saved(folder, each) for each in (old, new))
    datasets = [Dataset(folder, source, kind, **data) for source in sources]
    comparison = Comparison(*(each.manifest for each in datasets), 3)
    comparison.judge(tuple(sample_of(each.bucket, each.manifest) for each in datasets))
    return comparison


def said(comparison):
    return " | ".join(comparison.findings.values())
