"""A sweep's trials, for people."""

import json
import re

import yaml

from tpuline.cli.output import out, print_table
from tpuline.job.documents.trials import Trial, Trials
from tpuline.job.space import nested

BAR = 20


def print_trials(trials: Trials) -> None:
    """With a bar for each loss, which is full at twice the lowest, and then the winner's lines for the job file."""
    keys, least = (
        list(trials.trials[0].settings),
        min((each.loss or 0 for each in trials.trials if each.loss), default=1),
    )

    def row(trial: Trial) -> list[object]:
        status = "winner" if trial.number == trials.winner else trial.status
        settings = (json.dumps(trial.settings[key], ensure_ascii=False) for key in keys)
        bar = "" if trials.metric or not trial.loss else "#" * round(BAR * min(trial.loss / least / 2, 1))
        scored = [] if trial.shown is None else [f"{trial.shown:.4g}", bar]
        return [trial.number, *settings, status, f"{trial.steps:,}", *scored]

    out.print()
    names = (re.sub(r"^(train|model(\.options)?|script\.env)\.", "", key) for key in keys)
    print_table(("Trial", *names, "Status", "Steps", trials.metric or "Loss", ""), map(row, trials.trials))
    if trials.winner == 1 and not trials.metric:
        out.print("\nThe job's own settings won.")
    elif trials.winner:
        out.print(f"\nTrial {trials.winner} won. To train it again, put these in the job, and remove `sweep`:\n")
        out.print(yaml.safe_dump(nested(trials.trials[trials.winner - 1].settings), sort_keys=False), end="")
