"""The command in this process, for tests that cannot afford its imports each time."""

from typer.testing import CliRunner

from tpuline.cli.main import app


def printed(*arguments):
    done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout
