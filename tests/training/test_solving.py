"""`train.solve` and `train.targets`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit

from mammojax import UserError
from mammojax.training import solving
from mammojax.training.solving import BIAS, KERNEL, choose_penalty, fit_logistic, solve
from mammojax.training.targets import soft_labels, target_cells
from tests import stock, tiny

DRAW = np.random.default_rng(0)
X = DRAW.normal(size=(120, 40))
LABELS = (X[:, :5].sum(axis=1) + 2 * DRAW.normal(size=120) > 0).astype(int)


@pytest.mark.parametrize("penalty", [1e-4, 0.1])
def test_the_head_is_scikit_learns_logistic_regression(penalty):
    shares = np.where(LABELS, 1.5, 0.5)
    theirs = LogisticRegression(alpha=penalty * shares.sum(), solver="newton-cholesky", tol=1e-12)
    theirs.fit(X, LABELS, shares)
    ours = fit_logistic(X, LABELS, shares, penalty)
    np.testing.assert_allclose(ours, np.r_[theirs.coef_[0], theirs.intercept_], atol=1e-5)


def test_the_penalty_is_that_of_a_grid_search_over_the_same_folds():
    parts = np.arange(120) % 4
    search = GridSearchCV(
        Ridge(),
        {"alpha": 90 * solving._RIDGES},
        cv=PredefinedSplit(parts),
        scoring="neg_mean_squared_error",
    ).fit(X, LABELS)
    expected = search.best_params_["alpha"] / 90 * LABELS.var()
    assert 0 < search.best_index_ < len(solving._RIDGES) - 1
    assert choose_penalty(X, LABELS, np.ones(120), parts) == pytest.approx(expected)


def test_a_head_from_an_earlier_run_is_kept_where_few_rois_do_not_contradict_it():
    job = tiny.job(train__solve=True, data__phantom_patients=20)
    draw, labels = np.random.default_rng(2), job.rois.table["label"].to_numpy()
    slopes = draw.normal(size=48)
    slopes /= np.linalg.norm(slopes)
    # Two Gaussians 4 apart, whose true log odds these weights give.
    features = (5 + draw.normal(size=(40, 48)) + np.outer(4 * labels - 2, slopes))[:, None]
    head = {KERNEL: np.outer(slopes, (-2, 2)), BIAS: np.array([0, -20 * slopes.sum()])}

    def error(job):
        found = solve(job.replicas[0], features, features).weights[KERNEL][:, 1]
        return np.linalg.norm(found - 4 * slopes) / 4

    assert error(replace(job, pretrained=head)) < 0.2 < 0.6 < error(job)


def described(folder, **changes):
    tiny.noise_manifest(folder, patients=24)
    table = pd.read_csv(folder / "manifest.csv")
    table["Mass Margins"] = np.where(np.arange(48) % 3, table["label"].map({0: "a", 1: "b"}), "c")
    for column, values in changes.items():
        table[column] = table[column].where(table["split"] == "train", values)
    table.to_csv(folder / "manifest.csv", index=False)
    return {"data__path": folder, "split__kind": "holdout", "train__targets": "mass margins"}


def test_held_out_rois_reach_no_penalty_scaling_or_target(tmp_path):
    features = np.random.default_rng(1).normal(size=(48, 2, 6))
    other = np.where(np.arange(48)[:, None, None] < 32, features, 100 * features)
    changed = {"label": 1 - np.arange(48) // 2 % 2, "Mass Margins": "b"}
    first, second = (
        solve(tiny.job(**described(tmp_path / name, **cells), train__solve=True).replicas[0], x, x)
        for name, cells, x in (("a", {}, features), ("b", changed, other))
    )
    np.testing.assert_equal(first.weights, second.weights)
    assert not np.allclose(first.scores, second.scores)


def test_descriptors_stand_for_those_that_the_manifest_has(tmp_path):
    named = described(tmp_path / "with") | {"train__targets": "mass_margins"}
    plain = {"data__path": tiny.noise_manifest(tmp_path / "without")}
    for settings in (named, plain):
        found = tiny.job(**settings | {"train__targets": "Descriptors"})
        assert found.key == tiny.job(**settings).key


def test_targets_change_training_by_steps_and_are_part_of_the_key(tmp_path):
    settings = described(tmp_path) | {"seeds": 1, "train__learning_rate": 1e-2}
    soft, hard = (
        tiny.train(tiny.config(**settings | each))["tiny", "0", 0]
        for each in ({}, {"train__targets": ""})
    )
    assert abs(soft.scores - hard.scores).max() > 1e-4
    key, table = tiny.job(**settings).key, pd.read_csv(tmp_path / "manifest.csv")
    table.replace("c", "a").to_csv(tmp_path / "manifest.csv", index=False)
    assert tiny.job(**settings).key != key


def test_a_descriptor_softens_the_labels_that_it_contradicts_and_a_missing_one_none():
    margins = ["Spiculated"] * 40 + ["smooth-OBSCURED"] * 40 + ["", "N/A", "spiculated", "smooth"]
    labels = np.array([1] * 40 + [0] * 40 + [1, 0, 0, 1])
    targets = soft_labels(target_cells(pd.DataFrame({"margins": margins}), ["Margins"]), labels)
    assert targets[0] > 0.9 and targets[40] < 0.1
    assert targets[80:].tolist() == [
        1,
        0,
        pytest.approx(0.45, abs=0.05),
        pytest.approx(0.6, abs=0.1),
    ]
    without = soft_labels(
        pd.DataFrame({"m": margins[:80] + margins[82:]}).map(str.lower), np.delete(labels, [80, 81])
    )
    np.testing.assert_allclose(np.delete(targets, [80, 81]), without, atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__freeze": "first"}, "needs model.freeze=all"),
        ({"augment__scanner": 1}, "needs no augmentation"),
        ({"train__loss": stock.focal}, "at their defaults"),
        ({"train__targets": "margin"}, "Did you mean 'margins'"),
        ({"train__targets": "label"}, "Unknown column in train.targets"),
    ],
)
def test_what_cannot_be_solved_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        tiny.job(**changes, train__solve=True)
