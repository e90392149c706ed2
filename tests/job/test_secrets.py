import pytest

from tpuline.job.errors import BadInput
from tpuline.job.reading import read_job

PASTED = "hf_" + "aB3" * 11


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.yaml").write_text("name: a\nscript: {run: 'true', env: {LEVEL: 1}}\n")
    return lambda *overrides: read_job(tmp_path / "job.yaml", overrides)


@pytest.mark.parametrize(
    ("secrets", "message"),
    [
        (f"{{HF_TOKEN: {PASTED}}}", "never its value"),
        ("{KEY: 'hunter2!'}", "never its value"),
        ("{KEY: ../../v1/other}", "never its value"),
        ("{KEY: }", "takes a secret's name"),
        ("{hub-token: HF_TOKEN}", "a variable's name"),
        ("[hunter2!]", "pairs of VARIABLE: SECRET"),
        ("{PATH: mine}", "choose another variable"),
        ("{LEVEL: level}", "both 'secrets' and 'script.env'"),
    ],
)
def test_a_mistake_is_named_and_no_value_is_repeated(tmp_path, secrets, message):
    (tmp_path / "job.yaml").write_text(f"name: a\nscript: {{run: 'true', env: {{LEVEL: 1}}}}\nsecrets: {secrets}\n")
    with pytest.raises(BadInput, match=message) as refusal:
        read_job(tmp_path / "job.yaml")
    assert "hunter2" not in str(refusal.value)
    assert PASTED not in str(refusal.value)


@pytest.mark.parametrize("name", ["HF_TOKEN", "token", "WANDB_API_KEY", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY"])
def test_a_variable_that_looks_like_a_secret_is_warned_of(job, name):
    [warning] = job(f"script.env.{name}=hunter2").exposed_secrets
    assert name in warning.where
    assert "hunter2" not in str(warning)


@pytest.mark.parametrize("name", ["TOKENIZERS_PARALLELISM", "MAX_TOKENS", "EOS_TOKEN", "SORT_KEY", "TOKEN_FILE"])
def test_one_that_only_shares_a_word_is_not(job, name):
    assert job(f"script.env.{name}=1").exposed_secrets == []
