import base64
import json
from itertools import pairwise
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuline.cloud import masking
from tpuline.cloud.masking import conceal, masked, masked_stream
from tpuline.job.documents.node import Progress

TOKEN = "tok/en+é'\\-0123456789"
KEY = '{\n  "private_key": "MIIEvQIBADANBgkqhkiG"\n}\n'


@pytest.fixture(autouse=True, scope="module")
def concealed():
    with pytest.MonkeyPatch.context() as scope:
        scope.setattr(masking, "_forms", ())
        conceal([TOKEN, f"{TOKEN}-longer", KEY, "abab", "training"])
        yield


@given(
    st.lists(st.sampled_from([TOKEN, f"{TOKEN}-longer", TOKEN[:9], KEY, "ab", "a", " ", "\n"]), max_size=8),
    st.lists(st.integers(0, 120), max_size=30),
)
def test_a_stream_is_masked_alike_wherever_it_is_cut(words, cuts):
    data = "".join(words).encode()
    chunks = [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    streamed = b"".join(masked_stream(chunks)).decode()
    assert streamed == masked(data.decode())
    assert not any(secret in streamed for secret in (TOKEN, "MIIE", "abab", "longer"))


def test_other_output_is_not_held_back():
    assert list(masked_stream([b"step 1\n", b"loss tok", b"ens\n"])) == [b"step 1\n", b"loss ", b"tokens\n"]


@pytest.mark.parametrize("spell", [str, repr, json.dumps, lambda text: quote(text, safe="")])
def test_a_quoted_value_is_masked(spell):
    assert masked(spell(TOKEN)).strip("\"'") == "***"


@pytest.mark.parametrize("user", ["", "u:", "us:", "use:"])
def test_a_value_in_an_authorization_header_is_masked(user):
    header = masked(base64.b64encode(f"{user}{TOKEN}".encode()).decode())
    assert "***" in header
    assert len(header) <= 15


def test_a_key_file_is_masked_when_it_is_indented_or_joined():
    assert masked(" ".join(KEY.split())) == "{ *** }"


def test_a_document_stays_valid():
    progress = masked(Progress(phase="training", step=3, warnings=[f"in training, {TOKEN}"]))
    assert progress == Progress(phase="training", step=3, warnings=["in ***, ***"])
