"""What commands print for a person, where other tests read only their JSON. The bucket is the release's."""

import re

from release.public import ask

from support.command import printed


def row(text, start):
    """The cells of the table's row that begins so."""
    [line] = [line for line in text.splitlines() if line.startswith(start)]
    return re.split(r"\s{2,}", line.strip())


def test_models_marks_the_current_version_and_the_one_that_was_rolled_back(stored):
    text = printed("models", "table")
    assert (row(text, "1 ")[1], row(text, "2 ")[1]) == ("current", "rolled back")
    assert "tpuline promote" in text

    text = printed("promote", "table", 2, "--reason", "It is better on weekends")
    assert row(text, "2 ")[1] == "current"
    assert ("It is better on weekends" in text, "tpuline promote" in text) == (True, False)


def test_cost_has_a_row_for_each_job_and_says_that_local_runs_are_free(stored):
    text, jobs = printed("cost", "--month", "2026-12"), ask("cost --month 2026-12")["jobs"]
    assert row(text, "table")[1::2] == [str(jobs["table"]["runs"]), f"${jobs['table']['usd']:.2f}"]
    assert "nothing was billed" in text


def test_a_spot_node_is_listed_with_its_price_and_deadline_until_it_is_deleted():
    try:
        text = printed("tpu", "create", "--hours", 1, "--spot", "--zone", "us-west4-a")
    finally:
        [node] = ask("tpu list")["nodes"]
        deleted = printed("tpu", "delete", node["id"])
    _, zone, kind, state, _, price, deadline = row(text, node["id"])
    assert (zone, kind, state, price) == ("us-west4-a", "v5litepod-1, spot", "READY", f"{node['hourly_usd']:.2f}")
    assert deadline == f"{node['deadline'][:19].replace('T', ' ')} UTC"
    assert f"Deleted {node['id']}" in deleted
    assert ask("tpu list")["nodes"] == []
