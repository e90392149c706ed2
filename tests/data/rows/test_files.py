"""Files of rows as people save them give the clean result, or a message that names the cause."""

import csv
import gzip
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from support.datasets import ALL_TRAINING, read_rows, table
from support.files import tarred, workbook, zipped
from tpuline.data.rows import delimited
from tpuline.job.data import Data
from tpuline.job.errors import BadInput

CLEAN = "day,price,count,shop\n2021-03-13,1234.5,7,north\n2021-03-14,-0.25,,south\n2021-03-15,3.0,1200,north\n"
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
OBJECTS = [
    {"day": "2021-03-13", "price": 1234.5, "count": 7, "shop": "north"},
    {"day": "2021-03-14", "price": -0.25, "count": None, "shop": "south"},
    {"day": "2021-03-15", "price": 3, "count": 1200, "shop": "north"},
]
ROWS = [[*OBJECTS[0]], *([date.fromisoformat(row["day"]), *[*row.values()][1:]] for row in OBJECTS)]
EXPECTED = [row | {"day": 1615593600 + 86400 * number} for number, row in enumerate(OBJECTS)]


def json_lines(objects):
    return "".join(json.dumps(one) + "\n" for one in objects)


def parquet_of(**changed):
    stream = io.BytesIO()
    parquet.write_table(pa.table(pa.Table.from_pylist(OBJECTS).to_pydict() | changed), stream)
    return stream.getvalue()


MESSY = {
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "pipes.txt": CLEAN.replace(",", "|"),
    "decimal commas.csv": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands.csv": CLEAN.replace("1234.5", '"$1,234.50"').replace("1200", '"1,200"').replace("-0.25", "(0.25)"),
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac.csv": CLEAN.replace("\n", "\r"),
    "no last newline.csv": CLEAN.strip(),
    "title.csv": "Sales, by day\nExported today\n\n" + CLEAN,
    "padded title.csv": "Sales,,,\n,,,\n" + CLEAN,
    "footer.csv": CLEAN + "\nSource: the till, 2021\n\n",
    "totals.csv": CLEAN + "Total,1237.25,1207,\n",
    "empty rows.csv": HEADER + "\n,,,\n".join(LINES),
    "letter case.csv": HEADER.upper() + BODY,
    "spaces.csv": CLEAN.replace(",", " , "),
    "spaces and quotes.csv": CLEAN.replace(",north", ', "north"'),
    "marker.csv": CLEAN.replace(",,", ", #N/A,"),
    "closing separator.csv": CLEAN.replace("\n", ",\n"),
    "gzip.csv.gz": gzip.compress(CLEAN.encode()),
    "gzip unsaid.csv": gzip.compress(CLEAN.encode()),
    "plain.jsonl": json_lines(OBJECTS),
    "gzip.ndjson.gz": gzip.compress(json_lines(OBJECTS).encode()),
    "windows.jsonl": "\ufeff" + json_lines(OBJECTS).replace("\n", "\r\n\r\n"),
    "mixed types.jsonl": json_lines(OBJECTS).replace("1200", '"1200"').replace("null", '"NA"'),
    "absent key.jsonl": json_lines(OBJECTS).replace('"count": null,', ""),
    "letter case.jsonl": json_lines(OBJECTS).replace('"shop": "south"', '"Shop": "south"'),
    "currency codes.csv": CLEAN.replace("1234.5", "EUR 1234.5").replace("-0.25", "-0.25 EUR").replace("3.0", "€3"),
    "wide digits.csv": CLEAN.replace("1234.5", "１２３４．５"),
    "plain.xlsx": workbook(Sales=ROWS),
    "dressed.xlsx": workbook(
        Notes=[["day", "when it was sold"], ["price", "in euros"]],
        Sales=[["Sales by day"], [], *([None, *row] for row in ROWS), [], [None, "Source: the till"]],
        Empty=[],
    ),
    "text with a workbook's name.xls": CLEAN.replace(",", "\t"),
    "plain.zip": zipped({"sales.csv": CLEAN}),
    "folder.zip": zipped({"x/a.csv": HEADER + LINES[0], "x/b.csv": HEADER + "".join(LINES[1:]), "x/README": "Sales"}),
    "finder.zip": zipped({"sales.xlsx": workbook(Sales=ROWS), "__MACOSX/._sales.xlsx": "\0"}),
    "plain.tar.gz": tarred({"./sales.csv": CLEAN}),
    "plain.parquet": parquet_of(),
    "gzip.parquet.gz": gzip.compress(parquet_of()),
    "dates.parquet": parquet_of(day=[date(2021, 3, day) for day in (13, 14, 15)]),
    "rich types.parquet": parquet_of(
        day=pa.array([datetime(2021, 3, day, tzinfo=UTC) for day in (13, 14, 15)], pa.timestamp("ns", "Asia/Tokyo")),
        price=[Decimal("1234.50"), Decimal("-0.25"), Decimal(3)],
        count=pa.array([7, None, 1200], pa.uint16()),
        shop=pa.array(["north", "south", "north"]).dictionary_encode(),
        __index_level_0__=[5, 6, 7],
    ),
}


@pytest.mark.parametrize("name", MESSY)
def test_a_messy_file_gives_the_clean_result(convert, written, name):
    converted = convert(written(MESSY[name], name), features=["day", "price", "count", "shop"], split=ALL_TRAINING)
    assert sorted(converted.rows(), key=lambda row: row["day"]) == EXPECTED
    assert converted.manifest.skipped == 0


def test_a_header_that_begins_like_parquet_is_a_header(convert, written):
    assert convert(written("PAR1,PAR2\n1.5,2.5\n"), split=ALL_TRAINING).rows() == [{"PAR1": 1.5, "PAR2": 2.5}]


REFUSED = {
    "empty.csv": ("\n", "is empty"),
    "header.csv": (HEADER, "no rows below its header"),
    "headless.csv": ("1,2\n3,4\n", "no header"),
    "irises.csv": ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "no header"),
    "utf16.csv": (CLEAN.encode("utf-16"), "set data.encoding"),
    "late latin.csv": (table(2000).encode() + b"1,1,caf\xe9\n", "set data.encoding"),
    "quote.csv": (table(300).replace("200,", '200,"'), "line 202: a quote opens here"),
    "book.xlsx": (b"PK\x03\x04" + bytes(50), "cannot be read as a workbook"),
    "sheets.xlsx": (workbook(May=ROWS, June=ROWS), "several sheets.*'May', 'June'.*data.sheet"),
    "blank.xlsx": (workbook(Sheet=[]), "no sheet with cells"),
    "cut.zip": (zipped({"a.csv": table(500)})[:-40], "Is it whole"),
    "cut.tgz": (tarred({"a.csv": table(5000)})[:-400], "Is it whole"),
    "empty.zip": (zipped({}), "holds no files"),
    "cut.csv.gz": (gzip.compress(table(500).encode())[:-40], "Is it whole"),
    "cut.parquet": (parquet_of()[:-20], "Is it whole"),
    "array.json": (json.dumps(OBJECTS, indent=1), "not JSON Lines"),
    "words.jsonl": ("no objects\n", "no JSON object"),
    "deep.jsonl": ('{"a":' * 50_000 + "1" + "}" * 50_000, "no JSON object"),
    "wide.csv": (",".join(f"c{n}" for n in range(10_001)) + "\n" + "1," * 10_000 + "1\n", "the limit is 10,000"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unreadable_file_is_refused_with_the_cause(convert, written, name):
    content, message = REFUSED[name]
    with pytest.raises(BadInput, match=f"{name}.*{message}"):
        convert(written(content, name))


@settings(max_examples=60)
@given(
    rows=st.lists(
        st.lists(st.text('ab,"\n é', min_size=1, max_size=6), min_size=2, max_size=2), min_size=1, max_size=12
    ),
    block=st.integers(1, 40),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_blocks_are_cut_between_rows_whatever_the_cells_hold(tmp_path_factory, rows, block, quoting):
    rows = [["0", *row] for row in rows]
    file = tmp_path_factory.getbasetemp() / "cells.csv"
    with file.open("w", encoding="utf-8") as stream:
        stream.write('n,x,y\n1,5",plain\n')
        csv.writer(stream, quoting=quoting, lineterminator="\n").writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK", block)
        batches = [parse({}) for parse in delimited.read(file, "", Data(kind="table", source="any", features=["x"]))]
    found = [list(row.values()) for batch in batches for row in pa.table(batch.columns).to_pylist()]
    assert found == [["1", '5"', "plain"], *rows]
    assert batches[-1].lines[-1] == 2 + len(rows) + str(rows[:-1]).count("\\n")


def test_columns_with_no_name_or_the_same_one_are_kept_under_names_of_their_own(convert, written, small_parts):
    text = "a,score,,score, ,\n" + "1,2,3,4,,\n" * 2000 + "1,2,3,4,5,\n"
    converted = convert(written(text), split=ALL_TRAINING)
    assert {"a": 1, "score": 2, "column 3": 3, "score 2": 4, "column 5": 5} in converted.rows()
    assert read_rows(written("a,score,,score,\n5,6,7,8,9\n", "new.csv"), converted.manifest)["score 2"] == [8]
    with pytest.raises(BadInput, match=r"line 1: several columns are named 'score'.*'score 2' in data.exclude"):
        convert(written(text), target="score")
    assert {*convert(written(text), target="score", exclude=["score 2"], split=ALL_TRAINING).values("score")} == {2}


@pytest.mark.parametrize("decimal", [None, ","])
@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_number_that_its_file_holds_as_one_has_no_spelling_to_misread(convert, written, name, decimal):
    prices = [975.0, 1.125, 2.25]
    content = parquet_of(price=prices) if name == "a.parquet" else workbook(Sheet=[["price"], *zip(prices)])
    assert sorted(convert(written(content, name), decimal=decimal, split=ALL_TRAINING).values("price")) == sorted(
        prices
    )


def test_a_percentage_and_a_padded_code_are_read_as_the_sheet_shows_them(convert, written):
    book = openpyxl.load_workbook(io.BytesIO(workbook(Sheet=[[None, "share", "zip"], [None, 0.07, 2134]])))
    book.active["B2"].number_format, book.active["C2"].number_format = "0.0%", "00000"
    book.save(file := written("", "a.xlsx"))
    assert convert(file, split=ALL_TRAINING).rows() == [{"share": 7, "zip": "02134"}]


def test_a_sheet_can_be_named_and_a_bad_cell_is_named_by_its_row(convert, written):
    rows = [["n", "x"], *([n, n / 2] for n in range(40)), [40, "oops"]]
    manifest = convert(written(workbook(May=ROWS, June=[[], *rows]), "a.xlsx"), sheet="june").manifest
    assert manifest.skipped_notes == ["a.xlsx, row 43: 'oops' in 'x' is not a number"]
    with pytest.raises(BadInput, match=r"no sheet 'Jun'.*Did you mean 'June'"):
        convert(written(workbook(May=ROWS, June=rows), "a.xlsx"), sheet="Jun", target="x")


def test_a_workbook_or_an_archive_beside_other_data_is_passed_over_with_a_warning(convert, written):
    written(workbook(Sales=ROWS), "parts/sales.xlsx")
    written(zipped({"sales.csv": CLEAN}), "parts/download.zip")
    converted = convert(written(CLEAN, "parts/sales.csv").parent, split=ALL_TRAINING)
    assert len(converted.rows()) == 3 and "download.zip, sales.xlsx" in str(converted.manifest.warnings[-1])


def test_a_bad_row_is_named_by_its_line_in_any_block(convert, written, small_parts):
    text = (
        table(3000)
        .replace("\n5,5.25,first", '\n5,5.25,"two\nlines"')
        .replace("\n1500,", "\n1500,?")
        .replace("\n2500,", "\n")
    )
    notes = convert(written(text)).manifest.skipped_notes
    assert [note.partition(":")[0] for note in notes] == ["data.csv, line 1503", "data.csv, line 2503"]


def test_a_last_row_is_no_total_where_its_word_is_an_ordinary_value(convert, written):
    assert sorted(convert(written("step,n\nsum,1\nsort,2\nsum,3\n"), split=ALL_TRAINING).values("n")) == [1, 2, 3]


def test_a_bad_json_line_is_named_and_nested_fields_become_columns(convert, written):
    lines = json_lines({"at": {"x": n, "y": 0.5}, "ok": n > 1, "tags": ["é", n]} for n in range(4))
    quick, slow = (convert(written(text, "rows.jsonl"), split=ALL_TRAINING) for text in (lines, lines + '{"at": \n'))
    assert {"at.x": 3, "at.y": 0.5, "ok": "true", "tags": '["\\u00e9", 3]'} in quick.rows()
    assert quick.rows() == slow.rows()
    assert slow.manifest.skipped_notes == ["rows.jsonl, line 5: '{\"at\":' is not a JSON object"]


def test_the_files_of_a_folder_may_differ_in_format_and_in_the_order_of_columns(convert, written):
    written(HEADER + LINES[0], "parts/a.csv")
    written("Shop;Day;Price\nsouth;2021-03-14;-0.25\n", "parts/b.csv")
    written("About these files", "parts/README.md")
    converted = convert(written(json_lines(OBJECTS[2:]), "parts/c.jsonl").parent, split=ALL_TRAINING)
    assert sorted(converted.rows(), key=lambda row: row["day"]) == EXPECTED
