"""The metrics that a run reports, and by which a job may be judged."""

HIGHER_IS_BETTER = {
    "accuracy": True,
    "rmse": False,
    "loss": False,
    "auc": True,
    "f1": True,
    "log_loss": False,
    "mae": False,
    "mase": False,
}


def kind_of(metric: str) -> str:
    """One target of several has its metrics as TARGET.METRIC."""
    return metric.rpartition(".")[2]
