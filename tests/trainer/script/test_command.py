import subprocess

import pytest

from tpuline.trainer.script.command import bash_command

CRASH = "sh -c 'exit 7'"


@pytest.fixture
def run(tmp_path):
    def run(command):
        arguments = bash_command(command.replace("CRASH", CRASH), tmp_path / "command")
        done = subprocess.run(arguments, capture_output=True, text=True)
        return done.returncode, done.stdout.split()[-1:]

    return run


@pytest.mark.parametrize(
    "command",
    [
        "CRASH 2>&1 | cat",
        "CRASH\necho on",
        "CRASH; echo on",
        "CRASH && echo on\necho on",
        "for n in 1 2; do CRASH && echo on; done; echo on",
        "CRASH &\nsleep 0.1\nwait\necho on",
        "CRASH | cat & sleep 0.1; true & wait",
        "CRASH & wait $!; echo on",
        "text=$(CRASH); echo on",
        "(CRASH; echo on); echo on",
        "train() { CRASH; echo on; }; train; echo on",
        "set -eu; CRASH; echo on",
        "yes | head -0; CRASH",
        "CRASH | yes | head -0",
        "CRASH & a=$!; true & wait $a $!",
        "false || true\nCRASH &&\n echo --split test $((1 + 1))\necho on",
    ],
)
def test_a_crash_anywhere_ends_the_command_with_its_status(run, command):
    assert run(command) == (7, [])


@pytest.mark.parametrize(
    "command",
    [
        "CRASH || echo end",
        "if CRASH; then echo no; fi; echo end",
        "[ -f absent ] && echo no\necho end",
        "ls absent 2>/dev/null && echo no\ntrue && echo end",
        "CRASH &&\n echo no ||\n echo end",
        "true && true\nif CRASH\nthen :\nelse echo end\nfi",
        "trap 'echo end' EXIT; true && true",
        "set +e; CRASH; echo end",
        "yes end | head -1",
        "word=$(yes end | head -1); true && echo $word",
        "echo end >/dev/null && echo $_",
        "sleep 9 & kill $!; wait; echo end",
        "CRASH & wait $! || true; wait; echo end",
        "set -u; wait; cat <<TEXT\nend\nTEXT",
    ],
)
def test_a_failure_that_the_command_expects_is_none(run, command):
    assert run(command) == (0, ["end"])


def test_a_command_that_its_own_set_e_ends_at_a_closed_pipe_has_failed(run):
    assert run("set -e; yes | head -0; echo on") == (141, [])
