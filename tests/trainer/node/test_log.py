import subprocess

from tpuline.cloud.folder import FolderBucket
from tpuline.trainer.node.log import PART_BYTES, TOTAL_BYTES, Log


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
    assert parts[0] == b"first\n"
    assert b"bytes of output left out" in parts[-1]
    assert parts[-1].endswith(b"last\n")
    assert sum(map(len, parts)) < TOTAL_BYTES + 3 * PART_BYTES
