"""Conversion against the ways in which people write TFRecords today. docs/benchmarks.md has the method."""

import argparse
import csv
import io
import json
import os
import shutil
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image
from pyarrow import csv as arrow_csv

from benchmarks.figures import report
from benchmarks.processes import measured
from tpuline.cloud.offline import NO_METADATA
from tpuline.data.parallel import cores
from tpuline.job.documents.manifest import JPEG_QUALITY

PHOTOS = Path(__file__).parents[2] / "shared/data/images/photos"
SIDE = 224
PAGE = 1000
LIST = "from tpuline.data.sources import list_files; print(len(list_files('gs://many/photos', None)))"


def write_table(file, rows, times=1):
    random = np.random.default_rng(0)
    columns = {f"float_{i}": random.normal(0, 10.0 ** (i % 4), rows).round(4) for i in range(10)}
    columns |= {f"int_{i}": random.integers(0, 10 ** (2 * i + 1), rows) for i in range(5)}
    for i, distinct in enumerate([3, 12, 100, 1000]):
        columns[f"text_{i}"] = pa.array([f"value{n}" for n in range(distinct)]).take(random.integers(0, distinct, rows))
    for name in "float_0", "float_5", "int_1", "text_1":
        columns[name] = pc.if_else(random.random(rows) < 0.02, None, columns[name])
    with file.open("wb") as stream:
        for turn in range(times):
            ids = pc.binary_join_element_wise(f"r{turn}", pa.array(np.arange(rows)).cast(pa.string()), "-")
            options = arrow_csv.WriteOptions(include_header=not turn, quoting_style="none")
            arrow_csv.write_csv(pa.table(columns | {"text_id": ids}), stream, options)
    return file


def head(file, rows):
    with file.open() as stream:
        (part := file.with_name(f"head-{rows}.csv")).write_text("".join(islice(stream, rows + 1)))
    return part


def timed(work, *arguments):
    os.sync()  # So that no run pays for what the one before it wrote.
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def best_of_three(*sides):
    """The sides take turns, so that a slow minute of the machine's falls on them all."""
    return [min(times) for times in zip(*([side() for side in sides] for _ in range(3)), strict=True)]


def convert(folder, examples, **data):
    """The seconds that the real command took, and its peak memory."""
    job, out = folder / "job.yaml", folder / "out"
    job.write_text(json.dumps({"name": "bench", "data": data}))
    os.sync()
    printed, peak = measured(sys.executable, "-m", "tpuline", "convert", job, "--out", out, "--json")
    shutil.rmtree(out)
    result = json.loads(printed)
    assert sum(result["examples"].values()) == examples, result["examples"]
    return result["seconds"], peak


def example_of(row, train):
    features = {}
    for name, cell in row.items():
        if name[0] == "f":
            features[name] = train.Feature(float_list=train.FloatList(value=[float(cell)] if cell else []))
        elif name[0] == "i":
            features[name] = train.Feature(int64_list=train.Int64List(value=[int(cell)] if cell else []))
        else:
            features[name] = train.Feature(bytes_list=train.BytesList(value=[cell.encode()] if cell else []))
    return train.Example(features=train.Features(feature=features)).SerializeToString()


def usual_loop(tf, file):
    with file.open(newline="") as stream, tf.io.TFRecordWriter(f"{file}.tfrecord") as writer:
        for row in csv.DictReader(stream):
            writer.write(example_of(row, tf.train))


def reused_message(tf, file):
    readers = {"f": ("float_list", float), "i": ("int64_list", int), "t": ("bytes_list", str.encode)}
    example = tf.train.Example()
    with file.open(newline="") as stream, tf.io.TFRecordWriter(f"{file}.tfrecord") as writer:
        rows = csv.reader(stream)
        slots = [
            (getattr(example.features.feature[name], readers[name[0]][0]).value, readers[name[0]][1])
            for name in next(rows)
        ]
        for row in rows:
            for (values, read), cell in zip(slots, row, strict=True):
                if not cell:
                    del values[:]
                elif values:
                    values[0] = read(cell)
                else:
                    values.append(read(cell))
            writer.write(example.SerializeToString())


def example_of_line(line, names):
    return example_of(dict(zip(names, next(csv.reader([line])), strict=True)), sys.modules["tensorflow"].train)


def beam_pipeline(file):
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    with file.open(newline="") as stream:
        names = next(csv.reader(stream))
    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
        (
            pipeline
            | beam.io.ReadFromText(str(file), skip_header_lines=1)
            | beam.Map(example_of_line, names)
            | beam.io.WriteToTFRecord(f"{file}.beam")
        )


def image_loop(tf, folder):
    with tf.io.TFRecordWriter(f"{folder}.tfrecord") as writer:
        for file in sorted(folder.glob("*/*.jpg")):
            stream = io.BytesIO()
            image = Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
            image.save(stream, "JPEG", quality=JPEG_QUALITY)
            values = {"image": stream.getvalue(), "label": file.parent.name.encode()}
            features = {
                name: tf.train.Feature(bytes_list=tf.train.BytesList(value=[one])) for name, one in values.items()
            }
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


def tables(tf, folder, rows):
    file = write_table(folder / "table.csv", rows)
    few, more = rows // 20, rows // 5
    seconds, usual, reused, beam, beam_start, parsing = best_of_three(
        lambda: convert(folder, rows, kind="table", source=str(file), target="text_0")[0],
        lambda: timed(usual_loop, tf, head(file, few)),
        lambda: timed(reused_message, tf, head(file, more)),
        lambda: timed(beam_pipeline, head(file, few)),
        lambda: timed(beam_pipeline, head(file, 10)),
        lambda: timed(arrow_csv.read_csv, file),
    )
    report(f"Table of {rows:,} rows", rows / seconds, "rows a second")

    def against(name, count, peer_seconds, target=None):
        report(f"  {name}", count / peer_seconds, "rows a second")
        report(f"  tpuline against {name}", (rows / seconds) / (count / peer_seconds), "times", at_least=target)

    against("the usual Example loop", few, usual, 30)
    against("one reused message", more, reused, 4)
    against("Beam with an Example a row", few, beam - beam_start, 20)
    against("parsing the CSV alone", rows, parsing)

    write_table(file, rows, times=10)
    longer, peak = min(convert(folder, 10 * rows, kind="table", source=str(file), target="text_0") for _ in range(3))
    report("Ten times the rows, time", longer / seconds, "times as long", at_most=11)
    report("Ten times the rows, peak memory", peak, "GB", at_most=1.5)


def images(tf, folder, enlarged, copies):
    source, photos = folder / f"photos-{enlarged}", sorted(PHOTOS.glob("*/*.jpg"))
    for photo in photos:
        content = photo.read_bytes()
        if enlarged > 1:
            with Image.open(photo) as image:
                image.resize((image.width * enlarged, image.height * enlarged)).save(
                    stream := io.BytesIO(), "JPEG", quality=90
                )
            content = stream.getvalue()
        (source / photo.parent.name).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            (source / photo.parent.name / f"{copy}-{photo.name}").write_bytes(content)
    count = len(photos) * copies
    ours, peer = best_of_three(
        lambda: convert(folder, count, kind="images", source=str(source), size=[SIDE, SIDE])[0],
        lambda: timed(image_loop, tf, source),
    )
    report(f"{count:,} JPEGs of {348 * enlarged:,} pixels a side", count / ours, "images a second")
    report("  tpuline against a plain loop", peer / ours, "times", at_least=2)


def listing(objects):
    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            address = urlsplit(self.path)
            start = int(dict(parse_qsl(address.query)).get("pageToken", 0))
            names = (f"photos/class/{number:09}.jpg" for number in range(start, min(start + PAGE, objects)))
            page = {"items": [{"name": name, "size": "1", "crc32c": "AAAAAQ=="} for name in names]}
            page |= {"nextPageToken": str(start + PAGE)} if start + PAGE < objects else {}
            self.send_response(200 if address.path.endswith("/o") else 404)
            self.end_headers()
            self.wfile.write(json.dumps(page).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(NO_METADATA, STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{server.server_port}")
        started = time.perf_counter()
        printed, peak = measured(sys.executable, "-c", LIST)
        report(f"Listing {objects:,} objects in pages of {PAGE:,}", time.perf_counter() - started, "s")
        server.shutdown()
    assert int(printed) == objects, printed
    report("  peak memory", peak, "GB", at_most=1.5)


def main():
    parser = argparse.ArgumentParser(description="Conversion against the usual ways of writing TFRecords.")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--copies", type=int, default=20, help="of each photo")
    options = parser.parse_args()
    import tensorflow as tf

    report("Cores", cores())
    with tempfile.TemporaryDirectory() as folder:
        tables(tf, Path(folder), options.rows)
        if PHOTOS.exists():
            images(tf, Path(folder), 1, options.copies)
            images(tf, Path(folder), 4, max(1, options.copies // 4))
        else:
            print(f"Images: left out, since {PHOTOS} does not exist.")
    listing(options.rows)


if __name__ == "__main__":
    main()
