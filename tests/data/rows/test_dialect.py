"""Delimited files that are no textbook CSV."""

import gzip

import pyarrow as pa
import pytest

from support.datasets import ALL_TRAINING, read_rows
from tpuline.job.errors import BadInput

ROWS = [{"size": n * 7 % 13 + 0.5, "rooms": n % 4 + 1, "kind": ["flat", "house"][n % 2]} for n in range(30)]
NAMES = list(ROWS[0])


def lines(form):
    return "".join(form.format(n=n + 1, **row) + "\n" for n, row in enumerate(ROWS))


def held(converted):
    return sorted(tuple(row[name] for name in NAMES) for row in converted.rows())


EXPECTED = sorted(tuple(row.values()) for row in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        "  size  rooms   kind\n" + lines("{size:6} {rooms:6} {kind:>6}"),
        "size\u00a0rooms kind\n" + lines("{size}\u00a0{rooms} {kind}"),
        "Homes for sale\n\nsize rooms kind\n---- ----- ----\n" + lines("{size} {rooms} {kind}"),
        '"size" "rooms" "kind"\n' + lines('"{n}" {size} {rooms} "{kind}"'),
        "size\trooms\tkind\n" + lines("{n}\t{size}\t{rooms}\t{kind}"),
        '"","size","rooms","kind"\n' + lines('"{n}",{size},{rooms},"{kind}"'),
    ],
    ids=["aligned", "pasted", "ruled", "write.table", "write.table with tabs", "write.csv"],
)
def test_aligned_columns_and_what_r_writes(convert, written, text):
    converted = convert(written(text, "homes.txt"), target="kind")
    assert (held(converted), converted.manifest.features) == (EXPECTED, ["size", "rooms"])


@pytest.mark.parametrize("separator", [",", "\t", "   "])
def test_a_file_with_no_header_takes_its_names_from_the_job(convert, written, separator):
    file = written(lines(separator.join(["{size}", "{rooms}", "{kind}"])), "homes.data")
    for options in {}, {"target": "kind"}:
        with pytest.raises(BadInput, match=r"data\.columns"):
            convert(file, **options)
    assert held(convert(file, columns=NAMES, target="kind")) == EXPECTED
    with pytest.raises(BadInput, match=r"has 3 columns, and data\.columns names 4"):
        convert(file, columns=[*NAMES, "more"])


@pytest.mark.parametrize("text", ["1.5,2,flat\n", "1.5,2\n", "rooms,size\n2,1.5\n"])
def test_predict_takes_such_rows_with_or_without_target_and_header(convert, written, text):
    converted = convert(written(lines("{size},{rooms},{kind}")), columns=NAMES, target="kind")
    assert read_rows(written(text, "new.csv"), converted.manifest, converted.data) == {"size": [1.5], "rooms": [2]}


@pytest.mark.parametrize("strays", [[3], [3, 17], [29], [3, 400]])
def test_a_stray_quote_in_a_tsv_takes_in_no_row(convert, written, small_parts, strays):
    notes = [f'"note {n}' if n in strays else f"note {n}" for n in range(30 if max(strays) < 30 else 900)]
    converted = convert(written("x\tnote\n" + "".join(f"1.5\t{note}\n" for note in notes), "notes.tsv"))
    assert sorted(converted.values("note")) == sorted(notes)
    assert f"notes.tsv, line {strays[0] + 2}" in converted.manifest.warnings[0].where


def test_a_tsv_may_still_quote_a_line_break(convert, written):
    converted = convert(written('x\tnote\n1.5\t"two\nlines"\n2.5\t"say ""hi"""\n3.5\tplain\n', "notes.tsv"))
    assert sorted(converted.values("note")) == ["plain", 'say "hi"', "two\nlines"]


@pytest.mark.parametrize("name", ["rows.csv.gz", "rows.jsonl.gz"])
@pytest.mark.parametrize("blank", [b"\n", b"\r\n", b" \n"])
def test_a_gzip_of_blank_lines_is_refused(convert, written, name, blank):
    with pytest.raises(BadInput, match=f"{name}.* (empty|blank)"):
        convert(written(gzip.compress(blank * 2**20) * 2000, name))


def test_blank_lines_among_wide_rows_take_no_memory(convert, written):
    header, row = (",".join(form.format(n) for n in range(500)) + "\n" for form in ("c{}", "{}.5"))
    file = written(
        gzip.compress((header + row * 3 + "\n" * 1_000_000 + row + "oops,1\n" + row).encode()), "wide.csv.gz"
    )
    manifest = convert(file, split=ALL_TRAINING).manifest
    assert (manifest.examples["train"], "line 1000006" in manifest.skipped_notes[0]) == (5, True)
    assert pa.default_memory_pool().max_memory() < 2**30  # A null for each cell would take 2 GB.
