"""The entry point: the list of commands, and errors as messages."""

import sys
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any, NoReturn

import typer

import tpuline
from tpuline.cli import tpu
from tpuline.cli.check import check
from tpuline.cli.compare import compare
from tpuline.cli.compile import compile_pipeline
from tpuline.cli.convert import convert
from tpuline.cli.doctor import doctor
from tpuline.cli.evaluate import evaluate
from tpuline.cli.init import init, schema
from tpuline.cli.lineage import diff, show
from tpuline.cli.models import models, promote, rollback
from tpuline.cli.predict import predict
from tpuline.cli.run import run
from tpuline.cli.runs import cancel, fetch, logs, report, runs, wait
from tpuline.cli.schedule import schedule
from tpuline.cli.serve import serve
from tpuline.cli.upkeep import cost, prune
from tpuline.job.errors import TpulineError

app = typer.Typer(
    help="One job file takes raw data to a served model on a Cloud TPU, and leaves no TPU running.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (init, run, convert, check, compare, predict, evaluate):
    app.command()(command)
for of_runs in (runs, wait, show, diff, logs, fetch, report, cancel):
    app.command()(of_runs)
for of_models in (models, promote, rollback, serve):
    app.command()(of_models)
app.command("compile")(compile_pipeline)
for helper in (cost, prune, schema, schedule, doctor):
    app.command()(helper)
app.add_typer(tpu.app, name="tpu")


def _show_log(asked: bool) -> None:
    if asked:
        from tpuline.cloud.log import log

        log.setLevel("DEBUG")


Verbose = Annotated[
    bool,
    typer.Option("--verbose", callback=_show_log, help="Print each cloud API call, and the output of a run's steps."),
]


def _with_verbose(command: Any) -> Any:
    """So that the option may also stand after the command's name."""

    @wraps(command)
    def call(verbose: bool, **options: object) -> None:
        command(**options)

    option, known = Parameter("verbose", Parameter.KEYWORD_ONLY, default=False, annotation=Verbose), signature(command)
    vars(call)["__signature__"] = known.replace(parameters=[*known.parameters.values(), option])
    return call


for registered in (*app.registered_commands, *tpu.app.registered_commands):
    registered.callback = _with_verbose(registered.callback)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tpuline {tpuline.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print tpuline's version.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    pass


def main() -> None:
    parsed = {"as_json": False}
    try:
        app(obj=parsed)
    except TpulineError as error:
        _refuse(str(error), error.exit_status, **parsed)
    except OSError as error:
        from tpuline.cloud.storage.disk import disk_full, lacked_room

        if lacked_room(error):
            _refuse(str(disk_full()), 1, **parsed)
        if error.filename:
            _refuse(f"{error.filename}: {error.strerror}.", 2, **parsed)
        _refuse(str(error), 1, **parsed)


def _refuse(message: str, exit_status: int, as_json: bool) -> NoReturn:
    from tpuline.cli.output import print_json
    from tpuline.cloud.log import visible
    from tpuline.cloud.masking import masked

    message = masked(message)
    print(f"Error: {visible(message)}", file=sys.stderr)
    if as_json:
        print_json({"status": "failed", "error": message})
    sys.exit(exit_status)
