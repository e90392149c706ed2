from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.runs import write_job
from tpuline.job.addresses import with_secrets, without_secrets
from tpuline.job.errors import BadInput
from tpuline.job.reading import read_job

TEXTS = st.text(st.characters(codec="utf-8"), min_size=1)


def read(folder, source, *overrides, key="source"):
    data = {"kind": "images", "source": "gs://photos"} | {key: source}
    job = {"name": "a", "data": data, "script": {"run": "true"}, "secrets": {"PASSWORD": "password"}}
    return read_job(write_job(folder, job=job), overrides)


@pytest.mark.parametrize(
    "address",
    [
        "https://ada:hush@host/a.csv",
        "https://ada:hu/hush#@host/a.csv",
        "https://ada:${PASSWORD}hush@host/a.csv",
        "https://ada:1234/hush@host/a.csv",
        "https://hush@host/a.csv",
        "https://hush0123456789abcdef0123:${PASSWORD}@host/a.csv",
        "https://host/a.csv?id=1;sig=hush",
        "postgres://ada:hush@host/db",
        "https://host/a b.csv?X-Goog-Expires=60&X-Goog-Signature=hush",
        "https://host/a.csv?sv=2024&sig=hush",
        "https://host/a.csv?api_key=hush",
        "https://host/a.csv?h=hush0123456789abcdef0123",
        "https://host/a.csv#access_token=hush",
    ],
)
def test_a_secret_in_an_address_is_refused_with_the_advice_and_not_repeated(tmp_path, address):
    for options in ((address,), ("a.csv", f"data.source={address}"), ({"train": "a.csv", "test": address},)):
        with pytest.raises(BadInput, match=r"job\.yaml.*data\.source: the address holds.*secrets: ") as refusal:
            read(tmp_path, *options)
        assert "hush" not in str(refusal.value)
    with pytest.raises(BadInput, match=r"data\.labels: the address holds"):
        read(tmp_path, address, key="labels")


@pytest.mark.parametrize("override", ["data.sorce={}", "data={}", "{}", "data.source=[{}", "name.x={}"])
def test_no_other_error_repeats_it(tmp_path, override):
    with pytest.raises(BadInput) as refusal:
        read(tmp_path, "a.csv", override.format("https://ada:hush@host/a.csv?sig=hush"))
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    "address",
    [
        "https://example.com:8443/v@2/a.csv?format=csv&gid=0&sort_key=a",
        "https://host/a.csv?revision=0123456789abcdef0123456789abcdef01234567",
        "https://ada:${PASSWORD}@host/a.csv?token=${PASSWORD}",
        "https://host/a.csv?${PASSWORD}",
        "gs://exports/week-?.csv",
    ],
)
def test_an_address_with_none_is_kept_as_it_is(tmp_path, address):
    assert read(tmp_path, address).data.source == address


def test_a_variable_that_is_no_secret_or_has_no_value_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"\$\{HOME\} is none of the job's secrets"):
        read(tmp_path, "https://host/a.csv?${HOME}")
    with pytest.raises(BadInput, match="Export PASSWORD"):
        with_secrets("https://ada:${PASSWORD}@host/a.csv", {})


@given(TEXTS, TEXTS.filter(lambda text: "%" not in text and not text.startswith("?")))
def test_any_value_arrives_as_it_is_and_at_the_same_host(password, token):
    address = with_secrets("https://ada:${P}@host/a.csv?t=${T}", {"P": password, "T": token})
    parts = urlsplit(address)
    assert (parts.hostname, unquote(parts.password), parse_qs(parts.query)) == ("host", password, {"t": [token]})
    assert without_secrets(address) == "https://host/a.csv"


def test_a_whole_query_is_taken_as_it_stands_in_an_address():
    assert with_secrets("https://host/a?${Q}", {"Q": "?se=1%3A2&sig=a%2Bb="}) == "https://host/a?se=1%3A2&sig=a%2Bb="
