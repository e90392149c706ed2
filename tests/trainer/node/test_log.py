import os
import subprocess
import time
from datetime import datetime

import pytest

from support.node import until
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.trainer.node.log import PART_BYTES, TIME, TOTAL_BYTES, Log


@pytest.mark.slow
def test_a_flood_of_output_is_bounded_and_keeps_its_beginning_and_end(tmp_path):
    bucket = FolderBucket(tmp_path)
    log = Log(bucket, "logs", "host")
    for command in ["echo first"] + [f"yes | head -c {2 * PART_BYTES}"] * 80 + ["echo last"]:
        subprocess.run(command, shell=True, stdout=log.pipe, check=True)
        while command == "echo first" and not log.tail():
            pass
        log.ship()
    log.drain()
    log.close()
    parts = [bucket.read(part.key) for part in bucket.entries("logs")]
    assert TIME.sub("", parts[0].decode()) == "first\n"
    assert b"bytes of output left out" in parts[-1]
    assert parts[-1].endswith(b"last\n")
    assert sum(map(len, parts)) < TOTAL_BYTES + 3 * PART_BYTES


def test_a_character_cut_in_two_and_a_part_that_failed_to_upload_both_arrive(tmp_path):
    bucket = FolderBucket(tmp_path)
    log = Log(bucket, "logs", "host")
    os.write(log.pipe, "café".encode()[:-1])
    until(log.tail)
    (tmp_path / "logs").touch()
    with pytest.raises(OSError):
        log.ship()
    (tmp_path / "logs").unlink()
    os.write(log.pipe, "é".encode()[-1:])
    log.drain()
    log.close()
    assert TIME.sub("", b"".join(bucket.read(part.key) for part in bucket.entries("logs")).decode()) == "café"


def test_each_line_opens_with_the_time_at_which_it_began_and_errors_quote_it_bare(tmp_path):
    bucket, times = FolderBucket(tmp_path), []
    log = Log(bucket, "logs", "host", "[host 1] ")
    for piece in ("one\ntw", "o\n", "three\n"):
        times.append(time.time() - 0.001)
        os.write(log.pipe, piece.encode())
        until(lambda: log.last.endswith(piece.encode()))  # noqa: B023
        log.ship()
        time.sleep(0.01)
    log.drain()
    lines = b"".join(bucket.read(part.key) for part in bucket.entries("logs")).decode().splitlines()
    assert [line.partition(" ")[2] for line in lines] == ["[host 1] one", "[host 1] two", "[host 1] three"]
    one, two, three = (datetime.fromisoformat(line.split()[0]).timestamp() for line in lines)
    assert times[0] <= one == two < times[1] < times[2] <= three
    assert log.tail() == "one\ntwo\nthree"
