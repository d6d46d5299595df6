import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mammojax.storage import cache_folder
from mammojax.training import feature_cache
from mammojax.training.compilations import kept_compilations
from mammojax.training.feature_cache import FeatureCache
from tests import tiny


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MAMMOJAX_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def computed(monkeypatch):
    """The (from, to) levels of each bank that gets computed."""
    levels, deepen = [], feature_cache.deepen

    def spy(bank, model, frozen, cut):
        levels.append((bank.cut, cut))
        return deepen(bank, model, frozen, cut)

    monkeypatch.setattr(feature_cache, "deepen", spy)
    return levels


def bank(cache=None, spare=1e9, **changes):
    (group,) = tiny.groups(tiny.config(**changes))
    job, frozen = group.job, group.job.frozen_weights()
    wanted = group.lineages(frozen)
    return np.asarray(
        (cache or FeatureCache(1e9)).banks(wanted, job.model, frozen, spare)[0].values
    )


def test_a_second_run_reads_the_bank_from_disk(computed):
    np.testing.assert_array_equal(bank(), bank(seeds=3, train__learning_rate=1.0))
    assert computed == [(0, 3)]


def test_a_ladder_computes_each_stage_once_unless_memory_is_short(computed):
    cache = FeatureCache(0)
    for depth in ("first", "second"):
        bank(cache, model__freeze=depth)
    bank(cache, spare=0)
    assert computed == [(0, 1), (1, 2), (0, 3)]


def test_a_dropped_banks_memory_is_handed_back_before_the_next_is_computed(computed, monkeypatch):
    cache, (group,) = FeatureCache(0), tiny.groups(tiny.config(model__freeze="first"))
    frozen = group.job.frozen_weights()
    dropped = weakref.ref(cache.banks(group.lineages(frozen), group.job.model, frozen, 0)[0].values)
    monkeypatch.setattr(feature_cache, "release_freed_memory", lambda: computed.append(dropped()))
    bank(cache, spare=0)
    assert computed == [(0, 1), None, (0, 3)]


@pytest.mark.parametrize(
    "change",
    [
        {"data__size": 20},
        {"data__intensity": "raw"},
        {"data__phantom_patients": 25},
        {"corrupt__pixels": "fixed"},
        {"train__precision": "bfloat16"},
        {"model__tap": "second"},
    ],
    ids=str,
)
def test_whatever_determines_the_features_is_in_the_key(change, computed):
    bank()
    bank(**change)
    assert len(computed) == 2


def test_other_weights_have_another_key():
    (group,) = tiny.groups(tiny.config())
    frozen = group.job.frozen_weights()
    nudged = frozen | {"second/conv/mean": frozen["second/conv/mean"] + 1e-6}
    keys = [group.lineages(weights)[0].keys for weights in (frozen, nudged)]
    assert [a == b for a, b in zip(*keys, strict=True)] == [True, True, False, False]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-99], lambda b: b[:999] + b"?" + b[1000:]]
)
def test_a_damaged_bank_is_rebuilt(damage, computed):
    intact = bank()
    (entry,) = cache_folder("features").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    np.testing.assert_array_equal(bank(), intact)
    bank()
    assert len(computed) == 2


def test_the_disk_cache_keeps_to_its_limit():
    limit = 8.5 * bank(FeatureCache(0)).nbytes
    for top in range(200, 212):
        bank(FeatureCache(limit), data__intensity=f"0:{top}")
    sizes = [entry.stat().st_size for entry in cache_folder("features").iterdir()]
    assert len(sizes) == 8 and sum(sizes) <= limit


def test_a_damaged_compilation_is_rebuilt():
    def compile_and_run():
        def cached_function(x):
            return jnp.sin(x) @ x

        with kept_compilations():
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            return jax.jit(cached_function)(np.ones((4, 4), np.float32))

    expected = compile_and_run()
    (entry,) = cache_folder("compiled").glob("jit_cached_function-*-cache")
    entry.write_bytes(b"damaged")
    for _ in range(2):  # the first run drops it, and the second stores it again
        np.testing.assert_array_equal(compile_and_run(), expected)
    assert entry.stat().st_size > 100
    assert not jax.config.values["jax_compilation_cache_dir"]
