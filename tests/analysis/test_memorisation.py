"""Memorisation, membership and their intervals, on made-up scores whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score, roc_curve

from mammojax.analysis.intervals import HeldOut
from mammojax.analysis.membership import log_likelihood_ratios, membership
from mammojax.analysis.memorisation import memorisation_table
from mammojax.analysis.options import Options
from mammojax.analysis.study import Study
from mammojax.figures.tables import pooled_views, subgroups
from mammojax.results import Results
from tests.analysis.workdirs import make_data, make_spec

EPOCHS = 9


def halved(seed=0, patients=60, seeds=6, gain=1.5, flips=0.0):
    """A run of halves in which training on an ROI adds `gain` to its label's log-odds."""
    rng = np.random.default_rng(seed)
    data = make_data(patients, 2, rng)
    group, sign = data["group"].to_numpy(), 2 * data["label"].to_numpy() - 1
    ease = 0.6 + rng.normal(size=patients)[group]
    sides = np.array([rng.permutation(patients) % 2 for _ in range(seeds)])[:, group]
    cells = pd.DataFrame({"trial": "run", "seed": np.repeat(range(seeds), len(data))})
    cells = cells.assign(**{c: np.tile(data[c], seeds) for c in ("roi", "patient", "label")})

    def scored(folds, shift):
        scores = expit(sign * (ease + shift + rng.normal(size=sides.shape)))
        return cells.assign(fold=folds.ravel().astype(str), score=scores.ravel())

    predictions, trained = scored(sides, 0), scored(1 - sides, gain).drop(columns="patient")
    trained["label"] ^= rng.random(len(cells)) < flips
    trained["learnt_epoch"] = rng.choice([*range(1, EPOCHS + 1), np.nan], len(cells))
    replicas = predictions[["trial", "fold", "seed"]].drop_duplicates()
    replicas = replicas.assign(stop_reason="limit", epochs=EPOCHS, best_epoch=EPOCHS, train_auc=1.0)
    spec = make_spec({"name": "run", "split.kind": "halves"}, seeds, 2)
    config = {"paper": "", "data": {"synthetic": True}, "trials": [spec]}
    history = replicas[["trial", "fold", "seed"]].assign(epoch=EPOCHS, val_auc=np.nan)
    return Results(config, data, predictions, history, history[:0], replicas, None, None, trained)


def only(results):
    ((trial, each),) = Study(results).memorisation.items()
    return trial, each


def test_each_rois_values_are_those_of_a_plain_count():
    results = halved(flips=0.2)
    kept = results.training_scores.drop(index=range(0, 400, 7))  # as if the others had validated
    results = replace(results, training_scores=kept)
    table = memorisation_table(results.data, Study(results).memorisation)
    assert table["memorisation"].is_monotonic_decreasing
    assert len(table) == len(results.data)
    for row in table[::5].itertuples():
        out, trained = (
            t[t["roi"] == row.roi] for t in (results.predictions, results.training_scores)
        )
        inside, outside = ((each["score"] > 0.5) == row.label for each in (trained, out))
        times = trained.loc[trained["label"] == row.label, "learnt_epoch"].fillna(EPOCHS + 1)
        assert row.memorisation == pytest.approx(inside.mean() - outside.mean())
        assert row.consistency == pytest.approx(outside.mean())
        assert row.learnt_epoch == pytest.approx(times.mean())
        assert row.learnt_epoch_se == pytest.approx(stats.sem(times))


@pytest.mark.full
def test_the_standard_errors_are_agresti_and_caffos():
    from statsmodels.stats.proportion import confint_proportions_2indep

    rois = only(halved(seeds=8))[1].by_roi
    counts = 8 * (rois["memorisation"] + rois["consistency"]), 8, 8 * rois["consistency"], 8
    low, high = confint_proportions_2indep(*counts, method="agresti-caffo")
    np.testing.assert_allclose(rois["memorisation_se"], (high - low) / 2 / stats.norm.ppf(0.975))


def test_the_likelihood_ratio_is_that_of_two_normal_curves_fitted_to_the_other_seeds():
    scores = np.random.default_rng(0).uniform(0.01, 0.99, (2, 5, 7))
    found = log_likelihood_ratios(*scores)
    for seed in range(5):
        others = logit(np.delete(scores, seed, axis=1))
        variances = others.var(axis=1, ddof=1)
        shrunk = (3 * variances + 16 * variances.mean(axis=1, keepdims=True)) / 19
        inside, outside = map(stats.norm, others.mean(axis=1), np.sqrt(shrunk), strict=True)
        seen = logit(scores[:, seed])
        np.testing.assert_allclose(found[:, seed], inside.logpdf(seen) - outside.logpdf(seen))


def test_a_replica_is_not_judged_by_itself_or_its_twin():
    scores = np.random.default_rng(0).uniform(0.01, 0.99, (2, 4, 9))
    before = log_likelihood_ratios(*scores)
    scores[0, 2, 1:], scores[1, 2] = 0.999, 0.001
    assert log_likelihood_ratios(*scores)[0, 2, 0] == pytest.approx(before[0, 2, 0])


def test_membership_is_scikit_learns_on_each_patients_summed_evidence():
    _, each = only(halved(patients=300, seeds=4))
    by_patient = log_likelihood_ratios(each.trained_on, each.left_out.scores).reshape(2, 4, 300, 2)
    member, areas, found = np.repeat([1, 0], 300), [], []
    for evidence in by_patient.sum(axis=-1).swapaxes(0, 1).reshape(4, 600):
        false_alarms, hits, _ = roc_curve(member, evidence, drop_intermediate=False)
        areas.append(roc_auc_score(member, evidence))
        found.append(hits[false_alarms <= 0.01].max())
    assert each.measures["membership_auc"] == pytest.approx(np.mean(areas))
    assert each.measures["membership_sensitivity"] == pytest.approx(np.mean(found))


def test_membership_runs_from_chance_to_the_best_that_any_test_can_do():
    for gain in (0, 0.5, 1):
        found = only(halved(patients=200, seeds=40, gain=gain))[1].membership
        # Two views with unit noise set the two kinds of patient apart by gain * sqrt(2).
        assert found.auc.value == pytest.approx(stats.norm.cdf(gain), abs=0.03)
        best = stats.norm.cdf(gain * np.sqrt(2) - stats.norm.ppf(0.99))
        assert found.sensitivity.value == pytest.approx(best, abs=0.03)


def test_saturated_and_identical_scores_give_chance():
    scores = np.tile([0.0, 1.0, 0.3, 1.0], (3, 1))
    cases = HeldOut("0", np.arange(4), np.arange(4) % 2 > 0, np.arange(4), np.arange(3), scores)
    assert membership(cases, scores).auc.value == 0.5


def test_too_few_seeds_give_memorisation_but_no_membership():
    (trial,) = Study(halved(seeds=2)).summary["trials"]
    assert trial["membership_auc"] is None
    assert trial["memorisation"] > 0


def test_the_auc_is_the_mean_over_replicas_and_a_lone_twin_counts_for_nothing():
    results = halved()
    kept = results.predictions.query("not (seed == 1 and fold == '0')")
    results = replace(results, predictions=kept)
    trial, each = only(results)
    replicas = results.predictions.query("seed != 1").groupby(["seed", "fold"])
    areas = [roc_auc_score(rows["label"], rows["score"]) for _, rows in replicas]
    assert trial.auc.value == pytest.approx(np.mean(areas))
    np.testing.assert_allclose(trial.replica_aucs.to_numpy().ravel(), areas)
    assert Study(results).summary["trials"][0]["auc_std"] == pytest.approx(np.std(areas, ddof=1))
    assert each.trained_on.shape == (5, len(results.data))
    assert not np.isnan(each.trained_on).any()


def test_more_seeds_on_the_same_patients_do_not_narrow_the_interval_away():
    few, many = (only(halved(seeds=seeds))[0].auc.variance for seeds in (8, 64))
    assert 0.6 < many / few < 1.1


@pytest.mark.full
@pytest.mark.parametrize(("seeds", "gain"), [(3, 0.0), (8, 1.0)])
def test_the_intervals_hold_the_truth(seeds, gain):
    def measured(draw):
        trial, each = only(halved(draw, 200, seeds, gain))
        measures = each.measures | {"auc": trial.auc.value, "auc_ci": trial.auc.interval()}
        names = "auc", "memorisation", "membership_auc", "membership_sensitivity"
        return [(measures[name], *measures[f"{name}_ci"]) for name in names]

    values, low, high = np.transpose([measured(draw) for draw in range(150)])
    truth = values.mean(axis=1, keepdims=True)
    covered = ((low <= truth) & (truth <= high)).mean(axis=1)
    print(covered)
    assert (covered > 0.9).all()
    assert (covered[:3] < 0.995).all()


def test_no_auc_compares_the_scores_of_one_replica_with_those_of_its_twin():
    def aucs(results):
        study = Study(results, Options(readers=("age",)))
        tables = subgroups(study), pooled_views(study)
        combined = study.readings[0][1].aucs["combined"]
        return [*pd.concat(table.values["auc"] for table in tables), combined.value]

    results = halved(patients=100)
    before, first = aucs(results), results.predictions["fold"] == "0"
    results.predictions.loc[first, "score"] /= 16
    assert not np.isnan(before).any()
    np.testing.assert_allclose(aucs(results), before)
