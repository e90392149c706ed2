"""An archive is read as the folder that it holds, within limits."""

import gzip
import struct
import tarfile

import pytest

from support.datasets import ALL_TRAINING, picture, table
from support.files import workbook, zipped
from support.runs import write_files
from tpuline.job.errors import BadInput


def test_an_archive_of_images_gives_what_its_folder_does(convert, written, tmp_path):
    files = {f"pets/{name}/{n}.png": picture(n + 10 * len(name)) for name in ("cat", "hündin") for n in range(10)}
    folder = write_files(tmp_path, files) / "pets"
    plain, packed = convert(folder, "images"), convert(written(zipped(files), "pets.zip"), "images")
    assert packed.manifest.column("label").vocabulary == ["cat", "hündin"]
    assert packed.rows() == plain.rows()


def test_a_table_of_labels_may_leave_out_the_archives_own_folder(convert, written):
    source = written(zipped({f"photos/{n}.png": picture(n) for n in range(4)}), "photos.zip")
    labels = written("file,age\n0.png,1.5\n1,2.5\nphotos/2.png,3.5\nphotos/3,4.5\n", "labels.csv")
    assert sorted(convert(source, "images", labels=str(labels), split=ALL_TRAINING).values("age")) == [
        1.5,
        2.5,
        3.5,
        4.5,
    ]


def test_no_name_in_an_archive_leads_out_of_it(convert, written, tmp_path):
    names = ["../../a.csv", f"{tmp_path}/b.csv", "..\\c.csv"]
    assert len(convert(written(zipped(dict.fromkeys(names, table(5))), "in/x.zip"), split=ALL_TRAINING).rows()) == 15
    assert not [*tmp_path.parent.glob("[ac].csv"), *tmp_path.rglob("*.csv")]


def declaring(size, content):
    """The same zip, whose directory gives its last file this size."""
    at = content.rindex(b"PK\x01\x02") + 24
    return content[:at] + struct.pack("<I", size) + content[at + 4 :]


def vast_tar():
    member = tarfile.TarInfo("a.csv")
    member.size = 2**32
    return gzip.compress(member.tobuf() + bytes(2**20))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.zip", declaring(2**32 - 2, zipped({"a.csv": table(5)}))),
        ("a.xlsx", declaring(2**32 - 2, workbook(Sheet=[["a"], [1]]))),
        ("a.tar.gz", vast_tar()),
    ],
    ids=["zip", "workbook", "tar"],
)
def test_what_would_unpack_past_the_limit_is_refused_before_it_is_unpacked(convert, written, name, content):
    with pytest.raises(BadInput, match=f"{name} unpacks to 4,09. MB or more, and the limit .* is 256 MB"):
        convert(written(content, name))


def test_a_file_that_is_larger_than_its_archive_says_is_not_unpacked(convert, written):
    with pytest.raises(BadInput, match=r"a.zip cannot be unpacked"):
        convert(written(declaring(100, zipped({"a.csv": table(5000)})), "a.zip"))
