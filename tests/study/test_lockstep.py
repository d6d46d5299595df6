"""Depths that have no bank take each batch together."""

from collections import Counter

import jax
import pytest

from mammojax import load_results, run_study
from mammojax.study import execution
from mammojax.training.stack import compiled
from mammojax.training.step import infer_stage
from tests import tiny

# They stop at different epochs, and the second has one more seed.
LADDER = [
    {"model.freeze": "first", "train.epochs": 2},
    {"model.freeze": "second", "train.epochs": 3, "seeds": 2},
]


def ladder(**changes):
    return tiny.config(LADDER, seeds=1, augment__online=True, **changes)


@pytest.fixture(autouse=True)
def one_device(monkeypatch):
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)


def test_a_frozen_stage_runs_once_for_both_depths_and_changes_no_score(monkeypatch, tmp_path):
    passes = Counter()

    def counting(plan):
        def call(part, *static):
            def run(*arguments):
                passes[static[0].name if part is infer_stage else ""] += 1
                return compiled(plan)(part, *static)(*arguments)

            return run

        return call

    monkeypatch.setattr(execution, "compiled", counting)
    assert all(group.plan.lockstep for group in tiny.groups(ladder()))
    run_study(ladder(), tmp_path)
    results = load_results(tmp_path)
    apart = tiny.train(ladder(plan__cut=0, plan__chained=True))
    for key, rows in results.predictions.groupby(["trial", "fold", "seed"]):
        assert rows["score"].tolist() == pytest.approx(apart[key].scores, abs=1e-12)

    # Every training batch of the first depth is one of the second's, and only scoring differs.
    replicas = results.replicas
    steps = replicas.groupby("trial", sort=False)["steps"].sum().tolist()
    scored = -(-replicas["train_rois"] // 10) - (
        -8 * (len(results.data) - replicas["train_rois"]) // 10
    )
    assert steps[0] and passes["first"] == steps[1] + scored.sum()


def test_an_error_in_one_depth_ends_the_others(monkeypatch, tmp_path):
    def store(*arguments):
        raise OSError("full")

    monkeypatch.setattr(execution.Keeper, "store", store)
    with pytest.raises(OSError, match="full"):
        run_study(ladder(), tmp_path)
