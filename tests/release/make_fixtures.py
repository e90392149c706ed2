"""Records what a release stores and answers. Run it with the Python of that release's checkout, after `.ci/run`:

    RELEASE/.venv/bin/python tests/release/make_fixtures.py

The archive holds `jobs/`, the bucket `home/`, the commands' `answers.json`, and a Pulumi stack in `stack/`.
"""

import json
import math
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import time
import zipfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from public import ARCHIVE, COMPILING, LISTINGS, MADE_IN, OTHERS, PREDICTIONS, SURFACE, ask, surface

import tpuline

RELEASE = Path(tpuline.__file__).parent
ROOT = Path(MADE_IN)
COMMAND = Path(sys.executable).with_name("tpuline")
MACHINE = {sys.prefix: "VENV", str(RELEASE): "TPULINE", sys.base_prefix: "PYTHON", str(Path.home()): "HOME"}

# Smooth, and with no weight whose gradient is mere rounding: another CPU then trains to nearly the same weights.
MODEL = """import keras
from keras import layers


def build(spec):
    assert (spec.input_shape, spec.input_dtype, spec.outputs, spec.task) == ((4, 1), "float32", 1, "regression")
    hidden = [layers.Dense(6, use_bias=False), layers.BatchNormalization(), layers.Activation("tanh")]
    hidden += [layers.Dropout(0.2), layers.Dense(6, "tanh"), layers.Dense(6, "tanh")]
    model = keras.Sequential([keras.Input(spec.input_shape), layers.Flatten(), *hidden, layers.Dense(spec.outputs)])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    return model
"""
SCRIPT = """import json
import os
from pathlib import Path

import tensorflow as tf

output = Path(os.environ["TPULINE_OUTPUT"])
model = tf.Module()
model.slope = tf.Variable(2.0)
tf.saved_model.save(model, str(output / "model"))
(output / "metrics.json").write_text(json.dumps({"accuracy": 0.75}))
names = ["CHECKPOINTS", "COORDINATOR", "DATA", "HOST", "HOSTS", "OUTPUT"]
given = [name for name in names if f"TPULINE_{name}" in os.environ] + sorted(os.listdir(os.environ["TPULINE_DATA"]))
(output / "given.json").write_text(json.dumps(given))
Path(os.environ["TPULINE_CHECKPOINTS"], "state").write_text("done")
"""
TABLE = {"kind": "table", "source": "rows.csv", "target": "y"}
SERIES = {"kind": "timeseries", "source": "days.csv", "time": "day", "target": "level", "window": 4}
RECORDS = TABLE | {
    "kind": "tfrecords",
    "source": {split: f"{split}.tfrecord" for split in ("train", "validation", "test")},
}
IMAGES = {"kind": "images", "source": "pictures"}


def recipe(name, data, steps, **options):
    return {"data": data, "model": {"recipe": name, "options": options}, "train": {"steps": steps, "batch_size": 16}}


JOBS = {
    "table": recipe("mlp", TABLE, 40, units=[8], dropout=0, learning_rate=0.03),
    "series": recipe("simple_rnn", SERIES, 300, units=8, dense=8, learning_rate=0.01),
    "text": recipe(
        "char_lstm", {"kind": "text", "source": "text.txt", "window": 8}, 150, units=16, layers=1, embedding=4
    ),
    "images": recipe("cnn", IMAGES, 60, filters=2, dense=8, dropout=0, learning_rate=0.02),
    "generator": recipe("dcgan", IMAGES, 10, latent=4, filters=2),
    "tfrecords": recipe("mlp", RECORDS, 80, units=[8], learning_rate=0.03),
    "own/own": {
        "data": SERIES | {"source": "../days.csv", "features": ["level"]},
        "model": {"build": "model.py:build"},
        # With one validation, the best weights are the last, which every step has shaped.
        "train": {"steps": 60, "batch_size": 16, "checkpoint_steps": 20, "validate_every": 60},
        "tpu": {"spot": True, "lease_seconds": 90},
    },
    "script/script": {"data": TABLE | {"source": "../rows.csv"}, "script": {"run": "python train.py"}},
    "nightly": recipe("mlp", TABLE | {"source": "gs://readings/rows.csv"}, 40)
    | {"tpu": {"zones": ["us-west4-a"]}, "schedule": {"cron": "0 3 * * *"}},
}
STACK = {
    "jobs": ["nightly.yaml"],
    "nodes": {"lab": {"type": "v3-8", "zones": ["europe-west4-a"], "preemptible": True}},
    "zones": ["us-central1-a"],
    "alert_email": "you@example.com",
    "billing": {"account": "0123AB-4567CD-89EF01", "monthly": 50},
    "checkpoint_days": 20,
    "force_destroy": False,
    "adopt_bucket": False,
    "kubernetes_account": "kubeflow/pipeline-runner",
}


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def write_jobs(folder):
    import tensorflow as tf

    for name, job in JOBS.items():
        write(folder / f"{name}.yaml", yaml.safe_dump({"name": Path(name).name} | job))
    write(folder / "own/model.py", MODEL)
    write(folder / "script/train.py", SCRIPT)
    rng = random.Random(0)
    rows = [(round(rng.gauss(0, 1), 2), rng.choice(["red", "blue"])) for _ in range(240)]
    rows = [(x, colour, round(2 * x + (colour == "red") + rng.gauss(0, 0.1), 2)) for x, colour in rows]
    write(folder / "rows.csv", "x,colour,y\n" + "".join(f"{x},{colour},{y}\n" for x, colour, y in rows))
    for split, part in (("train", rows[:180]), ("validation", rows[180:210]), ("test", rows[210:])):
        with tf.io.TFRecordWriter(str(folder / f"{split}.tfrecord")) as records:
            for x, colour, y in part:
                example = tf.train.Example()
                example.features.feature["x"].float_list.value.append(x)
                example.features.feature["colour"].bytes_list.value.append(colour.encode())
                example.features.feature["y"].float_list.value.append(y)
                records.write(example.SerializeToString())
    days = (f"{date(2020, 1, 1) + timedelta(day)},{math.sin(day) + rng.gauss(0, 0.05):.3f}\n" for day in range(240))
    write(folder / "days.csv", "day,level\n" + "".join(days))
    write(folder / "text.txt", "the cat sat on a mat. " * 150)
    for label, darkest in (("dark", 0), ("light", 128)):
        (folder / "pictures" / label).mkdir(parents=True)
        for number in range(30):
            pixels = np.random.default_rng([darkest, number]).integers(darkest, darkest + 128, (8, 8), np.uint8)
            Image.fromarray(pixels).save(folder / "pictures" / label / f"{number}.png")


def run(*arguments):
    subprocess.run([COMMAND, "run", *arguments], check=True)


def run_and_kill(job, step):
    pipeline = subprocess.Popen([COMMAND, "run", job, "--fault", f"hang@{step}"], start_new_session=True)
    while not any(
        json.loads(beat.read_text())["progress"]["step"] == step for beat in ROOT.glob("home/nodes/*/heart*")
    ):
        assert pipeline.poll() is None
        time.sleep(0.2)
    os.killpg(pipeline.pid, signal.SIGKILL)
    pipeline.wait()


def fill_bucket():
    run_and_kill("jobs/own/own.yaml", 30)
    run("jobs/table.yaml")
    run("jobs/table.yaml", "--set", "train.steps=200")
    assert ask("rollback table")["current"] == 1
    run("jobs/table.yaml")
    run("jobs/script/script.yaml")
    for name in ("own/own", "series", "text", "images", "generator", "tfrecords"):
        assert tpuline.run(f"jobs/{name}.yaml")["model"]["promoted"], name
    while ask("tpu list")["nodes"]:  # The killed run's, until its deadline.
        time.sleep(5)


def record_stack(folder):
    sys.path.insert(0, str(RELEASE / "tests"))
    from support.stack import open_stack

    os.environ["TEST_MARKS"] = "slow"  # Only such a test may drive Pulumi.
    (scratch := ROOT / "scratch").mkdir()
    with open_stack(scratch) as stack:
        shutil.copy(ROOT / "jobs/nightly.yaml", stack.folder)
        stack.configure(**STACK)
        stack.up()
        state = json.loads(stack.pulumi("stack", "export", "--show-secrets"))
        write(folder / "outputs.json", stack.pulumi("stack", "output", "--json"))
    for resource in state["deployment"]["resources"]:
        resource.pop("sourcePosition", None)
        resource.pop("stackTrace", None)
    write(folder / "state.json", json.dumps(state))
    write(folder / "config.json", json.dumps(STACK))


def remove_the_machine():
    """Logs name the installation, and a local run names its host."""
    host = socket.gethostname()
    for file in [file for file in ROOT.glob("*/**/*") if file.is_file()]:
        if file.suffix in (".log", ".txt") or file.name == "record.json":
            text = file.read_text().replace(f' {host}"', ' laptop"')
            for path, name in MACHINE.items():
                text = text.replace(f"{path}/", f"{name}/")
            file.write_text(text)
        elif "tfevents" in file.name:
            file.rename(file.with_name(file.name.replace(f".{host}", ".laptop")))


def check_no_machine(name, content):
    assert not [path for path in MACHINE if len(path) > len("/usr/local") and path.encode() in content], name


def pack(*names):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for file in sorted(
            file for name in names for file in (ROOT / name, *(ROOT / name).rglob("*")) if file.is_file()
        ):
            check_no_machine(file, file.read_bytes())
            if zipfile.is_zipfile(file):
                with zipfile.ZipFile(file) as inner:
                    check_no_machine(file, b"".join(map(inner.read, inner.namelist())))
            archive.add(file, file.relative_to(ROOT), filter=anonymous)


def main():
    ROOT.mkdir()
    os.chdir(ROOT)
    os.environ["TPULINE_HOME"] = str(ROOT / "home")
    SURFACE.write_text("".join(f"{line}\n" for line in sorted(surface())))
    write_jobs(ROOT / "jobs")
    fill_bucket()
    record_stack(ROOT / "stack")
    remove_the_machine()
    # Some of the commands write to the bucket.
    shutil.copytree("home", "untouched")
    answers = {line: ask(line) for line in LISTINGS + PREDICTIONS + COMPILING + OTHERS}
    shutil.rmtree("home")
    shutil.move("untouched", "home")
    write(ROOT / "answers.json", json.dumps(answers))
    pack("jobs", "home", "stack", "answers.json")


if __name__ == "__main__":
    main()
