"""OpenAI's own client, before a tiny language model with random weights."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from support.pretrained import chats, language_model
from support.server import predicted, publish, serving
from support.tuning import converted
from tpuline.job.documents.card import CARD, card_of

pytestmark = pytest.mark.slow

ASKED = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "my printer fails"}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("chat")
    (scratch / "chats.jsonl").write_text(chats(30))
    base = language_model(scratch / "base")
    run = converted(scratch, {"kind": "chat", "source": "chats.jsonl", "window": 64}, {"pretrained": str(base)})
    folder = shutil.copytree(base, scratch / "version")
    (folder / CARD).write_text(card_of(run.manifest(), {}, None).model_dump_json())
    publish(run.bucket, "support", folder)
    with serving(run.bucket, "support") as client:
        yield client


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=server.root, api_key="unused", max_retries=0) as client:
        yield client


def create(client, **options):
    return client.chat.completions.create(
        **{"model": "support", "messages": ASKED, "max_tokens": 20, "seed": 1} | options
    )


def said(client, **options):
    return create(client, **options).choices[0].message.content


def test_an_answer_is_the_decoders_own_whole_streamed_or_beside_others(server, client):
    decoder = server.follower.loaded.model.decoder
    wanted, whole = decoder.write(ASKED, 20, 1, 1), create(client)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (wanted, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(decoder.tokenizer.prompt(ASKED)), 20)

    *chunks, last = create(client, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == wanted
    assert len(chunks) > 5 and chunks[0].choices[0].delta.role == "assistant"
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("length", whole.usage)

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda _: said(client), range(6))) == {wanted}
    assert [model.id for model in client.models.list()] == ["support"]
    assert server.ask(instances=["hello"], parameters={"length": 5}) == [
        decoder.write([{"role": "user", "content": "hello"}], 5, 0.8, 0)
    ]


def test_predict_writes_the_same_answer_beside_its_conversations_id(server, client, tmp_path):
    (tmp_path / "asked.jsonl").write_text(json.dumps({"id": 7, "messages": ASKED}))
    version = server.follower.bucket.locate("models/support/versions/1")
    options = "--length", 20, "--temperature", 1, "--seed", 1, "--keep", "id", "--out", tmp_path / "out.jsonl"
    assert predicted(version, tmp_path / "asked.jsonl", *options)["rows"] == 1
    assert json.loads((tmp_path / "out.jsonl").read_text()).items() >= {"id": 7, "prediction": said(client)}.items()


def test_a_stop_ends_the_answer_and_no_part_of_it_is_streamed(client):
    whole = said(client)
    stop = whole[10:16]
    assert said(client, stop=stop) == whole.partition(stop)[0]
    chunks = [chunk.choices[0] for chunk in create(client, stop=[stop], stream=True)]
    assert "".join(chunk.delta.content or "" for chunk in chunks) == whole.partition(stop)[0]
    assert chunks[-1].finish_reason == "stop"


def test_a_small_top_p_leaves_only_the_likeliest_token(client):
    assert said(client, top_p=1e-6) == said(client, temperature=0) != said(client)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 2}, "n: this server does not support it"),
        ({"temperature": 3}, "temperature: "),
        ({"messages": []}, "messages: "),
        ({"messages": [{"role": "robot", "content": "a"}]}, "message 1 has the role"),
        ({"messages": [{"role": "user", "content": "word " * 500}], "stream": True}, "longer than the 127 tokens"),
    ],
)
def test_a_bad_request_raises_the_clients_own_error_with_the_field(client, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        create(client, **options)


def test_another_model_is_not_found(client):
    with pytest.raises(openai.NotFoundError, match="This server has 'support'"):
        create(client, model="other")
