import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from mammojax.analysis.intervals import HeldOut, estimate, holm
from mammojax.analysis.metrics import accuracy_terms, auc_terms


def held_out(positive, scores, patients=None, seeds=None):
    scores = np.atleast_2d(scores).astype(float)
    rows = np.arange(scores.shape[1])
    patients = rows if patients is None else np.asarray(patients)
    seeds = np.arange(len(scores)) if seeds is None else seeds
    return HeldOut("0", rows, np.asarray(positive, bool), patients, seeds, scores)


def auc_of(*args):
    return estimate([held_out(*args)], auc_terms)


def test_matches_proc(shared):
    """pROC's DeLong results on its example data (Turck et al. 2010)."""
    table = pd.read_csv(shared / "data/statistics/asah.csv")
    wfns, s100b = (auc_of(table["outcome"] == "Poor", table[c]) for c in ("wfns", "s100b"))
    assert (wfns.value, wfns.variance) == pytest.approx(
        (0.823678861788618, 0.00146991470882363), rel=1e-10
    )
    assert (s100b.value, s100b.variance) == pytest.approx(
        (0.731368563685637, 0.00266868245717244), rel=1e-10
    )
    assert wfns.by_patient @ s100b.by_patient == pytest.approx(0.00119615567376754, rel=1e-10)
    difference = wfns - s100b
    assert difference.value / difference.variance**0.5 == pytest.approx(2.20898359144091, rel=1e-10)
    assert difference.p_value() == pytest.approx(0.0271757822291882, rel=1e-10)


@pytest.fixture
def cases():
    rng = np.random.default_rng(0)
    positive = rng.random(90) < 0.4
    return positive, np.round(positive + rng.normal(size=90), 1)


def test_variance_is_delongs_by_its_definition(cases):
    positive, scores = cases
    pairs = (np.sign(scores[positive, None] - scores[~positive]) + 1) / 2
    expected = sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1))
    result = auc_of(positive, scores)
    assert (result.value, result.variance) == pytest.approx((pairs.mean(), expected))


def test_repeated_views_and_seeds_do_not_narrow_the_interval(cases):
    positive, scores = cases
    repeated = auc_of(np.tile(positive, 3), np.tile(scores, (5, 3)), np.tile(np.arange(90), 3))
    assert repeated.interval() == pytest.approx(auc_of(positive, scores).interval())


def test_scores_are_not_pooled_across_folds():
    low = held_out([0, 0, 1, 1], [1, 2, 3, 4])
    high = held_out([0, 0, 1, 1], [5, 6, 7, 8], [4, 5, 6, 7])
    assert estimate([low, high], auc_terms).value == 1


def test_a_perfect_score_has_an_interval_of_some_width():
    positive = np.arange(20) < 10
    assert auc_of(positive, positive).interval() == pytest.approx((0.6915, 1), abs=1e-4)
    assert auc_of(positive, ~positive).interval() == pytest.approx((0, 0.3085), abs=1e-4)


def test_one_patient_in_a_class_gives_no_interval():
    result = auc_of([1, 1, 0, 0], [1, 4, 2, 3], [0, 0, 1, 2])
    assert result.value == 0.5
    assert np.isnan(result.interval()).all()


def test_a_proportion_has_the_binomial_variance(cases):
    result = estimate([held_out(*cases)], accuracy_terms)
    assert result.variance == pytest.approx(result.value * (1 - result.value) / 89)


def test_holm():
    adjusted = holm(np.array([0.01, 0.04, np.nan, 0.03, 0.005, 0.9]))
    np.testing.assert_allclose(adjusted, [0.04, 0.09, np.nan, 0.09, 0.025, 0.9])


def simulate(rng, seed_spread, seeds, patients=50, folds=4):
    """Two equally good trials on the same patients, with 1 to 4 correlated ROIs each.

    One patient in ten has both labels. Folds differ in difficulty and in the scale of their
    scores, and a seed moves the separation of the classes in all folds at once.
    """
    separations = np.linspace(0.9, 1.5, folds)
    luck = [seed_spread * rng.normal(size=(count, 1)) for count in seeds]
    trials = [], []
    for fold, separation in enumerate(separations):
        patient = np.repeat(np.arange(patients), rng.integers(1, 5, patients))
        mixed = (rng.random(patients) < 0.1)[patient]
        positive = np.where(mixed, rng.random(len(patient)), rng.random(patients)[patient]) < 0.45
        common = 0.7 * rng.normal(size=patients)[patient] + 0.4 * rng.normal(size=len(patient))
        for trial, lucks in zip(trials, luck, strict=True):
            own = 0.3 * rng.normal(size=patients)[patient]
            own = own + 0.26**0.5 * rng.normal(size=(len(lucks), len(patient)))
            scores = (separation + lucks) * positive + common + own
            trial.append(held_out(positive, scores * (1 + fold) + fold, patient + fold * patients))
    return trials, norm.cdf(separations / np.sqrt(2 + seed_spread**2)).mean()


@pytest.mark.parametrize(
    ("seed_spread", "seeds", "most_errors"),
    [(0, (1, 1), 0.07), (0, (5, 5), 0.07), (0.15, (5, 4), 0.07), (0.15, (2, 2), 0.12)],
)
def test_coverage_and_error_rate(seed_spread, seeds, most_errors):
    rng = np.random.default_rng(1)
    covered, rejected = [], []
    for _ in range(1000):
        trials, truth = simulate(rng, seed_spread, seeds)
        first, second = (estimate(folds, auc_terms) for folds in trials)
        low, high = first.interval()
        covered.append(low <= truth <= high)
        rejected.append((first - second).p_value() < 0.05)
    print(f"covered {np.mean(covered):.3f}, rejected {np.mean(rejected):.3f}")
    assert 1 - most_errors <= np.mean(covered) <= 0.97
    assert 0.03 <= np.mean(rejected) <= most_errors
