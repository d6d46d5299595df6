"""Whole runs with `split.kind=halves`."""

from collections import deque

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest

from mammojax import Network, load_model, load_results, run_study
from mammojax.config.trials import expand_trials
from mammojax.data.splits import Fold
from mammojax.errors import UserError
from mammojax.study.execution import prepare_group
from mammojax.study.unfinished import Unfinished
from mammojax.training import loop
from mammojax.training.feature_cache import FeatureCache
from mammojax.training.job import Replica
from tests import tiny
from tests.test_docs import examples

SWEEP = [
    {"name": "untrained", "train.epochs": 0},
    {"name": "head"},
    {"name": "noisy", "corrupt.labels": 0.3},
]


def config(**changes):
    return tiny.config(SWEEP, split__kind="halves", ensemble=("head", "untrained"), **changes)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("home") / "runs/memorisation"
    return workdir, run_study(config(seeds=3), workdir)


def test_each_seed_scores_every_roi_once_from_each_side(run):
    results = load_results(run[0])
    both = results.predictions.merge(results.training_scores, on=["trial", "seed", "roi"])
    assert len(both) == len(results.predictions) == 4 * 3 * len(results.data)
    assert (both["fold_x"] != both["fold_y"]).all()
    assert (both.groupby(["seed", "patient"])["fold_x"].nunique() == 1).all()
    untrained = both.query("trial == 'untrained'")
    np.testing.assert_allclose(untrained["score_x"], untrained["score_y"], atol=1e-6)
    flipped = (both["label_x"] != both["label_y"]).groupby(both["trial"]).sum()
    assert flipped.to_dict() == results.replicas.groupby("trial")[
        "flipped_labels"
    ].sum().to_dict() | {"ensemble": 0}
    assert flipped["noisy"] > 0


def test_the_run_leaves_its_tables_and_figures_and_only_the_gallery_names_rois(run):
    workdir, summary = run
    table = pd.read_csv(workdir / "memorisation.csv")
    fixed = "trial roi patient label memorisation consistency learnt_epoch"
    assert list(table)[:7] == fixed.split()
    assert table.query("trial == 'untrained'")["memorisation"].eq(0).all()
    assert table.query("trial == 'head'")["learnt_epoch"].between(1, 4).all()
    aucs = {trial["name"]: trial["membership_auc"] for trial in summary["trials"]}
    assert aucs["untrained"] == pytest.approx(0.5, abs=0.05)
    assert None not in aucs.values()
    assert pd.read_csv(workdir / "label_audit.csv")["roi"].is_unique
    report, gallery = ((workdir / f"{page}.html").read_text() for page in ("report", "gallery"))
    for name in ("memorisation_by_depth", "memorisation_by_subgroup", "learning_times"):
        assert f"figure-{name}" in report
    assert not any(name in report for name in {*table["roi"], *table["patient"]})
    assert "Most memorised" in gallery
    assert "Grad-CAM. " not in gallery


def test_the_example_of_the_docs(run, monkeypatch):
    monkeypatch.chdir(run[0].parents[1])
    assert len(examples("memorisation")["table"]) == 4 * 48


@pytest.mark.full
def test_a_replica_knows_only_its_own_half_and_more_seeds_add_to_a_run(tmp_path):
    def grown(seeds):
        made = tiny.config(split__kind="halves", seeds=seeds, checkpoint__keep="all")
        return run_study(made, tmp_path), {
            p: p.stat().st_mtime_ns for p in tmp_path.glob("records/*")
        }

    (_, first), (summary, later) = grown(1), grown(2)
    assert first.items() < later.items()
    assert summary["trials"][0]["for_new_data"]["recalibration"]
    assert "Grad-CAM. " in (tmp_path / "gallery.html").read_text()
    results, model = load_results(tmp_path), load_model(tmp_path, fold=1, seed=1)
    own = results.training_scores.query("fold == '1' and seed == 1").merge(results.data, on="roi")
    assert set(model.seen.pictures) == set(own["picture"])
    assert len(load_model(tmp_path).seen.pictures) == len(results.data)
    rois = tiny.job().rois
    rows = pd.Index(rois.table["roi"]).get_indexer(own["roi"])
    np.testing.assert_allclose(model.score_inputs([rois.pixels[rows]]), own["score"], atol=1e-5)


def trainer(made):
    (group,) = tiny.groups(made)
    setup = prepare_group(group, group.job.frozen_weights(), FeatureCache(0))
    return group, lambda replicas, *journal: dict(
        loop.train_replicas(setup, deque(replicas), lambda epochs: None, *journal)
    )


def test_the_last_wrong_epoch_is_that_of_the_steps_and_survives_a_snapshot(tmp_path, monkeypatch):
    made = tiny.config(split__kind="halves", seeds=3, corrupt__labels=0.3, checkpoint__minutes=0)
    made.train.learning_rate = 0.1
    (group, train), run_steps, steps = trainer(made), loop.run_steps, []

    def watched(step, *arguments):
        state, output = run_steps(step, *arguments)
        if step is loop.train_step:
            steps.append((arguments[4], output[0]))
        return state, output

    monkeypatch.setattr(loop, "run_steps", watched)
    monkeypatch.setattr(Unfinished, "_write_events", lambda *_: None)
    replica = group.replicas[0]
    found = train([replica], Unfinished(tmp_path, {}, [replica]))[replica].last_wrong
    expected = np.zeros(len(found))
    for epoch, (batches, losses) in enumerate(steps, 1):
        wrong = (batches.real[0] > 0) & (losses[0] > np.log(2))
        expected[batches.rois[0][wrong]] = epoch
    assert len(set(expected)) > 2
    np.testing.assert_array_equal(found, expected)
    resumed = train([replica], Unfinished(tmp_path, {}, [replica]))[replica]
    assert len(steps) == 3
    np.testing.assert_array_equal(resumed.last_wrong, expected)


@pytest.mark.parametrize("change", [{"select__folds": 2}, {"paper": "tsochatzidis"}])
def test_a_choice_across_seeds_is_refused(change):
    with pytest.raises(UserError, match="needs the same folds for every seed"):
        expand_trials(config(**change))


class Pixels(nn.Module):
    def __call__(self, x):
        return (x.reshape(len(x), 1, 1, -1) - 128) / 64


@pytest.mark.full
def test_memorisation_agrees_with_retraining_without_each_patient(tmp_path):
    """Malignant pictures are brighter, but for four wrong labels and four of middle grey."""
    patients = 40
    labels = np.arange(patients) % 2
    grey = 128 + (2 * labels - 1) * np.repeat([-30, 0, 30], [4, 4, patients - 8])
    pictures = np.random.default_rng(0).normal(grey[:, None, None], 40, (patients, 16, 16))
    names = [f"p{number:02}" for number in range(patients)]
    path = tiny.write_manifest(tmp_path / "data", pictures, labels, names)
    made = tiny.config(data__path=path, data__intensity="raw", split__kind="halves", seeds=16)
    made.model.name = Network({"pixels": Pixels()})
    made.model.head = nn.Sequential([nn.Dense(32), nn.relu, nn.Dense(2)])
    made.train.update(epochs=120, learning_rate=0.02, batch_size=patients, schedule="cosine")
    run_study(made, tmp_path / "run")
    found = pd.read_csv(tmp_path / "run/memorisation.csv").sort_values("patient")["memorisation"]

    made.split.kind = "cv"
    (group, train), rows = trainer(made), np.arange(patients)

    def right(folds, seed):
        outcomes = train(replicas := [Replica(group.job, f, rows[:0], seed) for f in folds])
        return np.concatenate([outcomes[each].scores > 0.5 for each in replicas]) == labels

    without = [Fold(str(row), np.delete(rows, row), rows[[row]]) for row in rows]
    everyone = [Fold("all", rows, rows)]
    retrained = np.mean([1 * right(everyone, seed) - right(without, seed) for seed in range(3)], 0)
    correlation, gap = np.corrcoef(found, retrained)[0, 1], np.abs(found - retrained).mean()
    print(f"Correlation {correlation:.2f}, mean difference {gap:.2f}")
    assert correlation > 0.8
    assert gap < 0.1
