"""Traces on disk."""

import pytest

from mammojax.models import stages
from mammojax.models.layers import Classifier
from mammojax.models.stages import Stage
from mammojax.models.traces import kept_trace
from tests import tiny


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MAMMOJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_trace_is_made_once_for_each_key_and_again_when_damaged(cache):
    assert kept_trace("a", lambda: b"first") == kept_trace("a", lambda: b"second") == b"first"
    (entry,) = (cache / "traces").iterdir()
    assert kept_trace("b", lambda: b"other") == b"other"
    entry.write_bytes(entry.read_bytes().replace(b"first", b"fir5t"))
    assert kept_trace("a", lambda: b"third") == kept_trace("a", lambda: b"fourth") == b"third"


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.write_text("a file in the folder's place")
    assert kept_trace("a", lambda: b"made") == b"made"


def test_only_the_packages_own_stages_are_read_back(monkeypatch):
    own, users = Stage("", Classifier(2, (5,))), Stage("", tiny.Third())
    find = stages._variables.__wrapped__
    traced = stages._traced_variables(own, (7,))
    assert find(own, (7,)) == traced != find(own, (8,))
    find(users, (4, 4, 2))
    monkeypatch.setattr(stages, "_traced_variables", lambda *_: "traced again")
    assert find(own, (7,)) == traced
    assert find(users, (4, 4, 2)) == find(Stage("", own.module, code="a"), (7,)) == "traced again"
