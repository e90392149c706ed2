import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuline.job.errors import TpulineError
from tpuline.job.layout import slug
from tpuline.job.record import Record


@given(st.text(), st.text())
def test_any_names_become_distinct_valid_labels(one, other):
    assert re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", slug(one))
    assert slug(slug(one)) == slug(one)
    assert (slug(one) == slug(other)) == (one == other)


def test_a_document_from_a_newer_release_is_refused_and_not_misread():
    with pytest.raises(TpulineError, match="Upgrade tpuline"):
        Record.model_validate_json('{"format": 2, "run": "a", "name": "b", "plan": "c"}')
