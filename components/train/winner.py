"""Ends a sweep: what its best trial left becomes the run's, so that the later steps see a run like any other."""

from tpuline.components.run import Run
from tpuline.job import layout
from tpuline.job.documents.trials import Trials
from tpuline.job.errors import TpulineError

LISTED = 3


def choose_winner(run: Run) -> str:
    """Call it once no node works on the sweep. Returns a few words on it."""
    assert run.plan.job.sweep
    bucket, trials, planned = run.bucket, run.trials(), run.plan.job.sweep.trials
    if not (best := trials.best):
        causes = [f"  {each.number}, {each.status}: {each.note}" for each in trials.trials[:LISTED]]
        raise TpulineError("\n".join([f"None of the {len(trials.trials)} trials gave a model. The first:", *causes]))
    folder = layout.run(layout.trial(run.id, best.number))
    if not trials.winner:
        for entry in list(bucket.entries(folder)):
            with bucket.filling(layout.run(run.id) + entry.key.removeprefix(folder)) as file:
                bucket.download(entry.key, file)
        run.warn(*_warnings(trials, planned))
        if trials.running:
            trials.running.status = "interrupted"
        trials.winner = best.number
        bucket.save(layout.trials(run.id), trials)
    for trial in trials.trials:
        for key in layout.every_weights(layout.trial(run.id, trial.number)):
            bucket.delete(key)
    exhausted = len(trials.trials) != planned and trials.trials[-1].status != "interrupted"
    why_few = ", which cover the whole search space" if exhausted else ""
    return f"trial {best.number} is the best of {len(trials.trials)}{why_few}"


def _warnings(trials: Trials, planned: int) -> list[str]:
    warnings = []
    if trials.running:
        warnings.append(
            f"The budget ended the sweep in trial {trials.running.number} of {planned}, so the best so far won. "
            "For all of them, raise budget.usd or budget.hours, and run again with --force."
        )
    if broken := [trial for trial in trials.trials if trial.status in ("failed", "too_large")]:
        warnings.append(f"{len(broken)} of the trials could not run. Trial {broken[0].number}: {broken[0].note}")
    return warnings
