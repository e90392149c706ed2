"""Scripts on a real agent."""

import json

import pytest

from support.node import running_node, until
from support.storage import serve_storage
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.trainer.script.activity import device_behind

COUNTER = """
import os, pathlib, signal, sys, time
state = pathlib.Path(os.environ["TPULINE_CHECKPOINTS"], "deep", "count")
state.parent.mkdir(exist_ok=True)
first = int(state.read_text()) if state.exists() else 0
state.write_text(str(first + 2))
print("began at", first)
print("saved")
if first == 0:
    time.sleep(900)
"""


@pytest.fixture
def node(tmp_path):
    with running_node(tmp_path) as node:
        yield node


def test_a_script_gets_its_arguments_variables_and_modules_and_its_output_comes_back(node):
    files = {f"{name}.py": f"NAME = 'my {name}'" for name in ("trainer", "job", "model")}
    files["main.py"] = """
import json, os, pathlib, sys, trainer, job, model
seen = [sys.argv[1:], os.environ["NOTE"], trainer.NAME, job.NAME, model.NAME, os.listdir(os.environ["TPULINE_DATA"])]
(folder := pathlib.Path(os.environ["TPULINE_OUTPUT"], "deep")).mkdir()
(folder / "seen.json").write_text(json.dumps(seen))
print("one\\ntwo")
"""
    note = "$(touch x) `y` 'é\" \n;"
    node.assign_script("python main.py --epochs 3 'two words'", files, env={"NOTE": note})
    progress = node.wait_for()
    assert (progress.phase, progress.step, progress.device, progress.warnings) == ("finished", 2, "CPU", [])
    seen = [["--epochs", "3", "two words"], note, "my trainer", "my job", "my model", []]
    assert json.loads(node.output("deep/seen.json")) == seen


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("python -c '1 / 0'", "ZeroDivisionError"),
        ("printf '\\377 not UTF-8'; exit 7", "status 7"),
        ("sh -c 'kill -KILL $$' && echo next", "out of memory"),
        ("python -c 'import os; os.abort()'", "Aborted"),
        ("no-such-program", "command not found"),
    ],
)
def test_a_script_that_fails_says_why_and_is_never_retried(node, command, cause):
    node.assign_script(command)
    progress = node.wait_for()
    assert (progress.phase, progress.retry) == ("failed", False)
    assert cause in progress.error


def test_a_process_left_in_the_background_does_not_hold_the_node(node):
    node.assign_script("(sleep 900 &); echo done")
    assert node.wait_for().phase == "finished"
    assert len(node.processes()) == 1


def test_checkpoints_survive_the_loss_of_the_node(node):
    node.assign_script("python count.py", {"count.py": COUNTER})
    node.wait_for(lambda progress: progress.checkpoint_step == 2)
    node.pull_the_plug()
    node.assign(node.assignment.plan)
    node.boot()
    progress = node.wait_for()
    assert (progress.phase, progress.first_step, progress.step) == ("finished", 2, 4)
    assert node.log().endswith("began at 2\nsaved\n")


@pytest.mark.parametrize(("on_sigterm", "kept"), [("sys.exit(1)", b"last"), ("os.abort()", b"first")])
def test_a_script_that_is_asked_to_stop_can_save_first_unless_it_dies_in_the_act(node, on_sigterm, kept):
    saves = f"""
import os, pathlib, signal, sys, time
state = pathlib.Path(os.environ["TPULINE_CHECKPOINTS"], "state")
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), state.write_text("last"), {on_sigterm}))
state.write_text("first")
print("ready")
time.sleep(900)
"""
    node.assign_script("python saves.py; echo went on", {"saves.py": saves})
    node.wait_for(lambda progress: progress.checkpoint_step == 1)
    node.request("stop")
    assert node.wait_for().phase == "stopped"
    assert "went on" not in node.log()
    node.assign_script("cp $TPULINE_CHECKPOINTS/state $TPULINE_OUTPUT")
    node.wait_for()
    assert node.output("state") == kept


def test_what_is_written_beside_the_code_comes_home_up_to_the_limit(node):
    command = (
        "mkdir saved .cache; echo m | tee saved/model .cache/x >> scores; truncate -s 501M dump; python -c 'import a'"
    )
    node.assign_script(command, {"scores": "old\n", "a.py": ""})
    assert "wrote dump beside its code" in node.wait_for().warnings[0]
    stored = [entry.key.partition("/output/")[2] for entry in node.bucket.entries(layout.output("run-1"))]
    assert {name: node.output(name) for name in stored} == {"code/saved/model": b"m\n", "code/scores": b"old\nm\n"}


def test_what_other_code_left_after_its_checkpoint_is_moved_aside_and_named(node):
    epoch = "echo 1 > history; touch kept $TPULINE_CHECKPOINTS/state; sleep 0.5"
    node.assign_script(f"cd $TPULINE_OUTPUT; {epoch}; echo 2 >> history; touch metrics.json; false")
    node.wait_for()
    node.assign_script("touch $TPULINE_OUTPUT/new")
    assert "wrote more to history, metrics.json" in node.wait_for().warnings[0]
    stored = {entry.key: entry.size for entry in node.bucket.entries(layout.run("run-1"))}
    now, earlier = (
        {key.rpartition("/")[2]: size for key, size in stored.items() if f"/{folder}/" in key}
        for folder in ("output", "earlier-output")
    )
    assert (now, earlier) == ({"history": 2, "kept": 0, "new": 0}, {"history": 4, "metrics.json": 0})


def test_output_can_be_watched_while_the_script_runs(node):
    node.assign_script("echo 1 > $TPULINE_OUTPUT/events.out.tfevents.1; sleep 900")
    until(lambda: node.bucket.exists(f"{layout.output('run-1')}/events.out.tfevents.1"))
    assert (node.output("events.out.tfevents.1"), node.heartbeat().progress.phase) == (b"1\n", "training")


@pytest.mark.parametrize("command", ["python count.py", "touch $TPULINE_CHECKPOINTS/state; seq 5"])
def test_a_rehearsed_fault_strikes_at_its_line_with_the_checkpoint_saved(tmp_path, command):
    halted = tmp_path / "halted"
    with running_node(tmp_path, TPULINE_HALT_AT="2", TPULINE_HALT_FILE=str(halted)) as node:
        node.assign_script(command, {"count.py": COUNTER})
        until(halted.exists)
        assert node.wait_for(lambda progress: progress.checkpoint_step == 2).step == 2


@pytest.mark.slow
def test_a_quiet_script_shows_life_while_it_computes_and_none_once_it_hangs(node, tmp_path):
    rest = tmp_path / "rest"
    source = f"import os, time\nwhile not os.path.exists({str(rest)!r}): pass\ndef stuck(): time.sleep(900)\nstuck()"
    node.assign_script("python quiet.py; echo next", {"quiet.py": source})
    assert node.wait_for(lambda progress: progress.signs_of_life >= 2).step == 0
    rest.touch()
    since = node.heartbeat().progress.train_seconds
    resting = node.wait_for(lambda progress: progress.train_seconds > since + 3)
    later = node.wait_for(lambda progress: progress.train_seconds > resting.train_seconds + 2)
    assert later.signs_of_life == resting.signs_of_life
    node.request("stacks")
    until(lambda: "in stuck" in node.log())
    asked = node.heartbeat().progress.train_seconds
    assert node.wait_for(lambda progress: progress.train_seconds > asked + 0.5).phase == "training"


def test_a_script_that_never_opens_its_rented_tpu_is_reported(tmp_path):
    with running_node(tmp_path, stand_in=None) as node:
        node.assign_script("echo no framework here")
        progress = node.wait_for()
    assert (progress.phase, progress.device) == ("finished", "CPU")
    assert "did not open the TPU" in progress.warnings[0]


@pytest.mark.parametrize(
    ("file", "device"),
    [("/dev/accel0", "TPU"), ("/dev/vfio/3", "TPU"), ("/dev/vfio/vfio", "CPU"), ("/dev/nvidia0", "GPU")],
)
def test_the_device_is_known_by_the_files_that_are_open(file, device):
    assert device_behind(["/dev/null", file]) == device


def test_every_host_runs_the_script_and_keeps_its_own_output(tmp_path):
    with running_node(tmp_path, hosts=2) as node:
        node.assign_script("echo $TPULINE_HOST of $TPULINE_HOSTS | tee $TPULINE_OUTPUT/place; exit $TPULINE_HOST")
        endings = [node.wait_for(worker=worker) for worker in (0, 1)]
    assert [(ending.phase, ending.retry) for ending in endings] == [("finished", False), ("failed", False)]
    assert sorted(node.log().splitlines()) == ["0 of 2", "[host 1] 1 of 2"]
    assert [node.output(name) for name in ("place", "host-1/place")] == [b"0 of 2\n", b"1 of 2\n"]


def test_a_bucket_that_fails_in_mid_run_is_the_nodes_trouble_and_not_the_scripts(tmp_path):
    with serve_storage() as storage, running_node(tmp_path, bucket=open_bucket("gs://bucket")) as node:
        storage.deny = lambda call: call.writes and call.key.startswith(layout.CHECKPOINTS)
        node.assign_script("python count.py", {"count.py": COUNTER})
        progress = node.wait_for()
    assert (progress.phase, progress.retry) == ("failed", True)
    assert "storage.objects.create" in progress.error


@pytest.mark.slow
def test_a_script_that_fails_because_another_host_was_lost_may_be_tried_again(tmp_path):
    cut = tmp_path / "connection-reset"
    with running_node(tmp_path, hosts=2) as node:
        node.assign_script(f"until [ -e {cut} ]; do sleep 0.1; done; exit 1")
        node.wait_for(lambda progress: progress.phase == "training", worker=1)
        node.agents[1].kill()
        node.agents[1].wait()
        cut.touch()
        progress = node.wait_for()
    assert (progress.error, progress.retry) == ("Host 1 of the slice was lost.", True)
