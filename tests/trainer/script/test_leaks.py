"""A secret in a script's files, on a real agent."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile

import numpy as np
import pytest

from support.node import running_node, store_plan
from tpuline.cloud import masking
from tpuline.cloud.emulator.local import local_deployment
from tpuline.job import layout
from tpuline.trainer.script.leaks import Leaks

VALUE = "correct-horse-battery"
TEXT = f"{'token ' * 50}{VALUE}".encode()
PICKLE = "python -c \"import os, pickle, sys; pickle.dump(os.environ['TOKEN'], open(sys.argv[1], 'wb'))\""


def saved(save, *arguments, **options):
    save(stream := io.BytesIO(), *arguments, **options)
    return stream.getvalue()


def as_tar(stream, content):
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        (member := tarfile.TarInfo("settings")).size = len(content)
        archive.addfile(member, io.BytesIO(content))


FILES = {
    "pickle": pickle.dumps,
    "protobuf": lambda text: b"\n\x15" + text[-21:],
    "across two chunks": lambda text: bytes(masking.CHUNK_BYTES - 5) + text[-21:],
    "utf-16": lambda text: text.decode().encode("utf-16"),
    "npy": lambda text: saved(np.save, text.decode()),
    "npz": lambda text: saved(np.savez_compressed, settings=text),
    "gzip": gzip.compress,
    "cut gzip": lambda text: gzip.compress(text + bytes(2 * masking.CHUNK_BYTES))[:-20],
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "tar": lambda text: saved(as_tar, text),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_cannot_be_masked_is_withheld_and_one_with_no_secret_is_left_alone(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(masking, "_forms", ())
    masking.conceal([VALUE])
    (tmp_path / "leaky").write_bytes(FILES[kind](TEXT))
    (tmp_path / "clean").write_bytes(clean := FILES[kind](TEXT.replace(b"horse", b"zebra")))

    leaks = Leaks()

    assert [leaks.admit(tmp_path / name, name) for name in ("leaky", "clean")] == [False, True]
    assert ((tmp_path / "clean").read_bytes(), leaks.withheld, leaks.warnings) == (clean, {"leaky"}, [])


@pytest.fixture
def run(tmp_path):
    """Runs a command to its end, and then searches the whole bucket."""

    def run(command):
        local_deployment(node.bucket)
        node.assign(store_plan(node.bucket, tmp_path / "job", script={"run": command}, secrets={"TOKEN": "token"})[0])
        progress = node.wait_for()
        stored = {entry.key: node.bucket.read(entry.key) for entry in node.bucket.entries("")}
        assert [key for key, content in stored.items() if VALUE.encode() in content + key.encode()] == []
        return progress, stored

    with running_node(tmp_path, TOKEN=VALUE) as node:
        yield run


def test_an_output_that_is_withheld_fails_the_run_and_the_rest_comes_home(run):
    progress, stored = run(f"cd $TPULINE_OUTPUT; {PICKLE} args.bin; echo 1 > $TOKEN.txt; echo 2 > result.txt")
    assert (progress.phase, progress.retry) == ("failed", False)
    assert "output/***.txt, output/args.bin" in progress.error
    assert [key for key in stored if "/output/" in key] == [f"{layout.output('run-1')}/result.txt"]


def test_a_key_or_a_secret_beside_the_code_stays_on_the_node_and_the_run_goes_on(run):
    key = "printf -- '-----BEGIN %s KEY-----\\nMIIE' PRIVATE > key.pem"
    progress, stored = run(f"{PICKLE} args.bin; {key}; echo $TOKEN > note; touch $TPULINE_CHECKPOINTS/state")
    assert (progress.phase, "args.bin, key.pem beside its code" in progress.warnings[-1]) == ("finished", True)
    assert {key.partition("/output/")[2]: stored[key] for key in stored if "/output/" in key} == {"code/note": b"***\n"}
    assert not any(b"BEGIN PRIVATE KEY-----\nMIIE" in content for content in stored.values())


def test_a_checkpoint_that_is_withheld_stops_the_script_and_leaves_the_one_before(run, tmp_path):
    snapshot = tmp_path / "bucket" / layout.checkpoints("run-1") / "host-0.json"
    first = f"echo as $TOKEN > log.txt; until [ -e {snapshot} ]; do sleep 0.1; done"
    progress, stored = run(f"cd $TPULINE_CHECKPOINTS; {first}; {PICKLE} args.bin; echo 2 > log.txt; sleep 900")
    assert (progress.phase, progress.retry) == ("failed", False)
    assert ("checkpoints/args.bin" in progress.error, "checkpoints/log.txt" in progress.warnings[0]) == (True, True)
    assert [content for key, content in stored.items() if "/host-0/" in key] == [b"as ***\n"]
