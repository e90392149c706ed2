import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.datasets import ALL_TRAINING, Dataset
from support.pretrained import CHATML, chats, encoder, language_model, tickets
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.data import dataset as datasets
from tpuline.data.pretrained.packing import as_arrays, pack
from tpuline.data.pretrained.source import take_snapshot
from tpuline.data.pretrained.tokenizer import Example, Tokenizer
from tpuline.job import layout
from tpuline.job.errors import BadInput
from tpuline.job.schema import Job

TURNS = [("system", "be brief"), ("user", "say yes"), ("assistant", "yes"), ("user", "why"), ("assistant", "né 😀")]
TALK = json.dumps({"messages": [{"role": role, "content": content} for role, content in TURNS]})


class Adapted(Dataset):
    """Data that is converted for a pretrained model."""

    def __init__(self, scratch, pretrained, source, kind, **options):
        self.scratch, self.bucket = scratch, FolderBucket(scratch / "bucket")
        job = Job(
            name="test", data={"kind": kind, "source": str(source), **options}, model={"pretrained": str(pretrained)}
        )
        self.manifest = datasets.convert(job.data, self.bucket, pretrained=take_snapshot(job, self.bucket))
        self.folder = self.bucket.root / layout.dataset(self.manifest.digest)


@pytest.fixture
def adapted(tmp_path, written):
    def adapted(content, kind="chat", template=CHATML, **options):
        model = (
            encoder(tmp_path / "model") if kind == "table" else language_model(tmp_path / "model", template=template)
        )
        return Adapted(tmp_path, model, written(content), kind, **{"window": 128, "split": ALL_TRAINING} | options)

    return adapted


@pytest.mark.parametrize(
    ("template", "counted"),
    [
        (CHATML, "yes<|im_end|>né 😀<|im_end|>"),
        (None, " yes<|im_end|> né 😀<|im_end|>"),
        (
            "{% for each in messages %}{% if each.role == 'assistant' %}{% generation %}{{ each.content + eos_token }}"
            "{% endgeneration %}{% else %}[{{ each.content }}]{% endif %}{% endfor %}",
            "yes<|im_end|>né 😀<|im_end|>",
        ),
    ],
)
def test_the_loss_counts_the_answers_and_their_ends_alone(tmp_path, template, counted):
    tokenizer = Tokenizer(language_model(tmp_path, template=template))
    example = tokenizer.conversation(TALK)
    assert tokenizer.inner.decode(example.ids[example.scored].tolist(), skip_special_tokens=False) == counted


@given(st.lists(st.integers(2, 32), min_size=1, max_size=60))
def test_rows_hold_each_example_whole_and_count_no_token_of_the_next(lengths):
    examples = [Example("", np.full(length, at), np.arange(length) > 0) for at, length in enumerate(lengths, 1)]
    rows = as_arrays(pack(examples, 32), 32)
    assert np.bincount(rows["ids"].ravel())[1:].tolist() == lengths
    assert ((np.diff(rows["ids"]) == 0) == (np.diff(rows["segments"]) == 0)).all()
    assert (rows["weights"][:, :-1] == (np.diff(rows["ids"]) == 0) * (rows["ids"][:, :-1] > 0)).all()


def test_little_is_padding_and_each_counted_token_weighs_the_same(adapted):
    dataset = adapted(chats(300))
    segments, weights = (np.array(dataset.values(name, "train")) for name in ("segments", "weights"))
    assert np.mean(segments == 0) < 0.1
    assert f"{np.mean(segments == 0):.1%} is padding" in dataset.manifest.notes[-1]
    assert len(set(weights[weights > 0])) == 1
    assert weights.sum(axis=1).mean() == pytest.approx(1)


def test_what_the_window_cuts_is_reported(adapted):
    long = [{"prompt": "hi", "completion": "word " * 200}, {"prompt": "word " * 200, "completion": "hi"}]
    manifest = adapted(chats(10) + "\n".join(map(json.dumps, long))).manifest
    assert (manifest.examples["train"], manifest.skipped) == (11, 1)
    assert "2 of 12 conversations are cut at 128 tokens" in str(manifest.warnings[0])


def test_a_text_is_cut_into_full_rows_with_nothing_lost(adapted, tmp_path):
    text = " ".join(f"wörd {number}" for number in range(2000))
    dataset = adapted(text, "text")
    passages = [passage for row in dataset.values("texts", "train") for passage in json.loads(row)]
    assert sorted("".join(passages)) == sorted(text)
    tokens = np.count_nonzero(dataset.values("segments", "train"))
    assert len(passages) == -(-tokens // 128)
    assert len(Tokenizer(tmp_path / "model").passage(text).ids) - tokens in (0, 1)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "sandbox forbids"),
        ("{{ messages.append(1) }}", "sandbox forbids"),
        ("{% if %}", "not valid Jinja"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
    ],
)
def test_a_template_that_cannot_be_used_is_a_clear_error(adapted, template, message):
    with pytest.raises(BadInput, match=message):
        adapted(chats(10), template=template)


def test_a_window_beyond_the_model_is_refused(adapted):
    with pytest.raises(BadInput, match="takes 3 to 128 tokens"):
        adapted(chats(10), window=129)


def test_an_encoder_takes_the_column_of_text_at_a_window_that_fits_most_of_it(adapted):
    manifest = adapted(tickets(200) + "my phone " * 50 + ",plug,1.5\n", "table", target="part", window=None).manifest
    assert (manifest.features, manifest.tokens) == (["message"], 32)
    assert any("1 are cut at 32 tokens" in str(warning) for warning in manifest.warnings)
