from kfp.dsl import HTML, Output

from tpuline.components.declare import step_component


@step_component
def release(bucket: str, plan: str, execution: str, report: Output[HTML], run: str = "") -> None:
    """Delete whatever this execution still holds, close the run's record, and write its report."""
    from pathlib import Path

    from tpuline.components.perform import finish, open_run

    Path(report.path).write_text(finish(open_run(bucket, plan, run, execution)), encoding="utf-8")
