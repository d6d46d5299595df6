"""Operating points, calibration, readers and shortcuts, against independent references."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from mammojax.analysis import calibration, decisions, metrics
from mammojax.analysis.intervals import HeldOut, estimate
from mammojax.analysis.options import Options
from mammojax.analysis.readers import Ratings, compare_with_reader, read_ratings
from mammojax.analysis.shortcuts import shortcuts
from mammojax.analysis.study import Study
from mammojax.errors import UserError
from tests.analysis.workdirs import make_results

GAP, READERS_GAP, MALIGNANT = 1.3, 1.5, 0.4  # The classes' distances, in standard deviations.


def clinic(rng, patients=200, folds=1, slope=1.0, intercept=0.0):
    """Folds of patients with 1 to 3 correlated ROIs, and a reader's BI-RADS for each ROI.

    The true log-odds are `intercept + slope * logit(score)`.
    """
    patient = np.repeat(np.arange(patients), rng.integers(1, 4, patients))
    positive = (rng.random(patients) < MALIGNANT)[patient]
    shared = 0.6 * rng.normal(size=patients)[patient]
    model, reader = (
        gap * positive + shared + 0.48 * rng.normal(size=patients)[patient] + 0.64 * noise
        for gap, noise in zip((GAP, READERS_GAP), rng.normal(size=(2, len(patient))), strict=True)
    )
    scores = expit((true_log_odds(model) - intercept) / slope)
    whole = HeldOut("", np.arange(len(patient)), positive, patient, np.zeros(1, int), scores[None])
    parts = [replace(whole.where(patient % folds == n), name=str(n)) for n in range(folds)]
    return parts, Ratings("reader", "reader", 2.0 + np.digitize(reader, [-0.5, 0.3, 1.6]), "", 4)


def true_log_odds(value):
    return logit(MALIGNANT) + GAP * (value - GAP / 2)


@pytest.fixture(scope="module")
def fold():
    return clinic(np.random.default_rng(0), 400, slope=0.7, intercept=0.4)[0][0]


def test_the_operating_point_matches_scikit_learn(fold):
    found = decisions.decision_measures([replace(fold, threshold=0.3)])
    labels, calls = fold.positive, fold.scores[0] >= 0.3
    tn, fp, fn, tp = sk.confusion_matrix(labels, calls).ravel()
    assert [found[name] for name in decisions.COUNTS] == [tp, fn, tn, fp]
    assert found["ppv"] == pytest.approx(sk.precision_score(labels, calls))
    assert found["npv"] == pytest.approx(sk.precision_score(~labels, ~calls))
    assert found["biopsies_avoided"] == pytest.approx(tn / len(labels))
    assert found["cancers_missed"] == pytest.approx(fn / len(labels))
    benefit = decisions.net_benefit([fold], np.array([0.3]))
    assert benefit == pytest.approx([(tp - fp * 0.3 / 0.7) / len(labels)])


def test_a_ppv_of_one_is_as_uncertain_as_its_few_calls(fold):
    surest = np.argsort(-fold.scores[0] * fold.positive)[:1]
    scores = np.isin(fold.patients, [*fold.patients[surest], fold.patients[fold.positive][0]])
    found = decisions.decision_measures([replace(fold, scores=scores[None] * 1.0)])
    assert (found["ppv"], *found["ppv_ci"]) == pytest.approx((1, 0.025**0.5, 1))


def test_the_recalibration_matches_scikit_learn(fold):
    x = logit(fold.scores.T)
    theirs = LogisticRegression(alpha=0, tol=1e-10).fit(x, fold.positive)
    ours = calibration.fit_recalibration(fold.positive, fold.scores[0])
    assert ours == pytest.approx((theirs.intercept_[0], theirs.coef_[0, 0]), abs=1e-5)
    found = calibration.calibration_measures([fold])
    assert found["calibration_slope"] == pytest.approx(ours.slope)
    shifted = expit(x[:, 0] + found["calibration_intercept"])
    assert shifted.mean() == pytest.approx(fold.positive.mean())


@pytest.mark.parametrize("scores", [[0.1, 0.2, 0.8, 0.9], [0.5] * 4, [0, 0, 1, 1]])
def test_no_line_fits_equal_or_separated_scores(scores):
    assert calibration.fit_recalibration(np.arange(4) > 1, np.array(scores)) is None


@pytest.mark.full
def test_against_statsmodels_and_dcurves(fold):
    sm, dcurves = pytest.importorskip("statsmodels.api"), pytest.importorskip("dcurves")
    found, x = calibration.calibration_measures([fold]), logit(fold.scores[0])
    designs = {"slope": (sm.add_constant(x), None), "intercept": (np.ones(len(x)), x)}
    for name, (design, offset) in designs.items():
        model = sm.GLM(fold.positive * 1, design, sm.families.Binomial(), offset=offset)
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": fold.patients})
        assert found[f"calibration_{name}"] == pytest.approx(fit.params[-1])
        assert found[f"calibration_{name}_ci"] == pytest.approx(fit.conf_int()[-1], abs=2e-4)
    risks = np.arange(1, 81) / 100
    table = pd.DataFrame({"label": fold.positive * 1, "score": fold.scores[0]})
    theirs = dcurves.dca(table, "label", ["score"], risks).groupby("model")["net_benefit"]
    np.testing.assert_allclose(decisions.net_benefit([fold], risks), theirs.get_group("score"))
    everyone = decisions.net_benefit_of_all([fold], risks)
    np.testing.assert_allclose(everyone, theirs.get_group("all"), atol=1e-12)


def test_the_calibration_error_is_not_small_sample_bias():
    rng = np.random.default_rng(0)

    def mean_error(**off):
        draws = (clinic(rng, 850, folds=4, **off)[0] for _ in range(40))
        return np.mean(list(map(calibration.calibration_error, draws)))

    (many,), _ = clinic(rng, 200_000, intercept=0.5)
    gaps = expit(logit(many.scores) + 0.5) - many.scores
    assert mean_error() < 0.015
    assert mean_error(intercept=0.5) == pytest.approx(np.sqrt(np.mean(gaps**2)), abs=0.01)


def truths():
    """The values that `clinic` has in the long run, with a slope of 0.8 and an intercept of 0.3."""

    def value_at(score):
        return (0.3 + 0.8 * logit(score) - logit(MALIGNANT)) / GAP + GAP / 2

    cut, edges = value_at(0.2), value_at(np.array([0.3, 0.4]))
    tp, fn = MALIGNANT * norm.sf(cut - GAP), MALIGNANT * norm.cdf(cut - GAP)
    fp, tn = (1 - MALIGNANT) * norm.sf(cut), (1 - MALIGNANT) * norm.cdf(cut)
    in_bin = np.diff([MALIGNANT * norm.cdf(edges - GAP), (1 - MALIGNANT) * norm.cdf(edges)])[:, 0]
    cuts = np.array([np.inf, 1.6, 0.3, -0.5, -np.inf])
    reader = sk.auc(norm.sf(cuts), norm.sf(cuts - READERS_GAP))
    matched = norm.cdf(GAP + 0.3 - READERS_GAP)
    return {
        "sensitivity": tp / (tp + fn),
        "specificity": tn / (tn + fp),
        "ppv": tp / (tp + fp),
        "npv": tn / (tn + fn),
        "biopsies_avoided": tn,
        "cancers_missed": fn,
        "calibration_slope": 0.8,
        "calibration band": in_bin[0] / in_bin.sum(),
        "ROC band": norm.sf(norm.isf(0.2) - GAP),
        "specificity at 90%": norm.cdf(GAP + norm.ppf(0.1)),
        "difference": norm.cdf(GAP / 2**0.5) - reader,
        "model_specificity": matched,
        "specificity_difference": matched - norm.cdf(0.3),
    }


@pytest.mark.full
@pytest.mark.parametrize(("patients", "folds", "draws"), [(200, 1, 1000), (400, 4, 200)])
def test_the_intervals_cover(patients, folds, draws):
    rng, truth, found = np.random.default_rng(0), truths(), []
    (many,), ratings = clinic(rng, 200_000, slope=0.8, intercept=0.3)
    intercept = calibration.calibration_measures([many])["calibration_intercept"]
    reading = compare_with_reader([many], ratings, 0.9).measures
    truth |= {"calibration_intercept": intercept}
    truth |= {name: reading[name] for name in ("combined_auc", "combined_difference")}
    for _ in range(draws):
        parts, ratings = clinic(rng, patients, folds, slope=0.8, intercept=0.3)
        ends = compare_with_reader(parts, ratings, 0.9).measures
        ends |= decisions.decision_measures([replace(part, threshold=0.2) for part in parts])
        ends |= calibration.calibration_measures(parts)
        curve = calibration.calibration_curve(parts, band=True).query("0.3 < score < 0.4")
        at_90 = estimate(parts, lambda fold: metrics.specificity_at(fold, 0.9))
        ends |= {
            "calibration band_ci": curve[["low", "high"]].iloc[0].tolist(),
            "ROC band_ci": metrics.roc_band(parts, np.array([0.2]))[:, 0],
            "specificity at 90%_ci": at_90.interval(),
        }
        found.append({n: ends[f"{n}_ci"][0] <= v <= ends[f"{n}_ci"][1] for n, v in truth.items()})
    covered = pd.DataFrame(found).mean()
    print(covered.to_string())
    assert covered.min() >= 0.93


def flipped(results, rows):
    """The results if the labels of `rows` of data.csv had been the opposite."""
    data = results.data.assign(label=results.data["label"] ^ rows)
    labels = results.predictions["roi"].map(data.set_index("roi")["label"])
    return replace(results, data=data, predictions=results.predictions.assign(label=labels))


def test_the_threshold_for_new_data_is_that_of_the_out_of_fold_scores():
    results = make_results()
    scores = results.predictions.groupby("roi")[["label", "score"]].mean()
    _, hits, thresholds = sk.roc_curve(scores["label"], scores["score"], drop_intermediate=False)
    (entry,) = Study(results).summary["trials"]
    assert entry["for_new_data"]["threshold"] == pytest.approx(thresholds[hits >= 0.9][0])
    assert (entry["threshold"], entry["threshold_origin"]) == (0.5, "fixed in advance")
    (given,) = Study(results, Options(threshold=0.3)).summary["trials"]
    assert (given["threshold"], given["threshold_origin"]) == (0.3, "given by the user")
    assert given["for_new_data"] == entry["for_new_data"]


@pytest.mark.parametrize(
    ("sweep", "folds", "fold"),
    [({}, 1, None), ({}, 4, "0"), ({"data.train_fraction": 0.5}, 4, None)],
)
def test_patients_that_a_model_never_trained_on_choose_nothing(sweep, folds, fold):
    results = make_results([sweep | {"name": "run"}], folds=folds)
    assert Study(results).rule_for_new_data("run", fold) == decisions.Rule(0.5)


def test_a_refitted_score_ignores_its_own_labels(fold):
    parts, scores = fold.patients % 10, fold.scores[0]
    before = calibration.refit_across(parts, fold.positive, scores)
    after = calibration.refit_across(parts, fold.positive ^ (parts == 3), scores)
    np.testing.assert_array_equal(before == after, parts == 3)


def ratings_of(*cells):
    table = pd.DataFrame({"roi": [f"r{n}" for n in range(len(cells))], "dr_lee": cells})
    return read_ratings(table, "Dr Lee")


def test_bi_rads_as_people_write_it():
    cells = "2", "3.0", "III", "4a", "4 A", "4", "BIRADS-4B", "cat. 4c", "BI-RADS 5", "bi-rads®: V"
    ratings = ratings_of(*cells, "0", "BI-RADS 0", "", "n/a")
    assert ratings.call == 4
    np.testing.assert_equal(ratings.values, [2, 3, 3, 4.1, 4.1, 4.2, 4.2, 4.3, 5, 5, *[np.nan] * 4])


def test_other_scales_keep_their_zero():
    np.testing.assert_equal(
        ratings_of("0", "35%", "0,5", "80", "").values, [0, 0.35, 0.5, 80, np.nan]
    )
    np.testing.assert_equal(ratings_of("0", "1", "benign").values, [0, 1, 0])


@pytest.mark.parametrize("cell", ["4/5", "3b", "suspicious", "inf"])
def test_a_rating_that_cannot_be_read_is_named(cell):
    with pytest.raises(UserError, match=f"{cell!r} for ROI 'r2'"):
        ratings_of("3", "4a", cell, "5")


def test_the_radiologists_of_the_official_test_split(shared):
    data = pd.read_csv(shared / "data/cbis-ddsm-masses/manifest.csv", dtype=str)
    data = data.query("split == 'test'").reset_index(drop=True)
    positive, patient = (data["label"] == "malignant").to_numpy(), pd.factorize(data["patient"])[0]
    rng = np.random.default_rng(0)
    scores = positive + rng.normal(0, 0.6, len(data))[patient] + rng.normal(0, 0.5, len(data))
    fold = HeldOut("0", data.index.to_numpy(), positive, patient, np.zeros(1, int), scores[None])
    ratings = read_ratings(data, "assessment")
    found = compare_with_reader([fold], ratings, 0.9).measures
    assert (found["rois"], round(found["auc"], 3)) == (345, 0.823)

    rated = data["assessment"].to_numpy(int) > 0
    wins = [
        np.sign(values[rated & positive, None] - values[rated & ~positive]) / 2
        for values in (scores, data["assessment"].to_numpy(int))
    ]
    drawn = rng.multinomial(201, np.full(201, 1 / 201), 4000)[:, patient].astype(float)
    malignant, benign = drawn[:, rated & positive], drawn[:, rated & ~positive]
    sums = np.sum(malignant @ (wins[0] - wins[1]) * benign, axis=1)
    bootstrap = np.quantile(sums / malignant.sum(axis=1) / benign.sum(axis=1), [0.025, 0.975])
    assert found["difference_ci"] == pytest.approx(bootstrap, abs=0.006)


def test_a_scanner_that_gives_the_label_away_shows():
    results = make_results(patients=400)
    data, rng = results.data, np.random.default_rng(0)
    data["scanner"] = np.where(data["label"] ^ (data["group"] % 10 == 1), "old", "new")
    data["mean_grey"] = (rng.normal(size=len(data)) - data["label"]).astype(str)
    data["batch"] = (rng.permutation(400) // 3)[data["group"]].astype(str) + "x"
    data["alias"] = data["patient"]
    found = {each.column: each.auc for each in shortcuts(data, Study(results).lead.folds)}

    def by_fold(scores):
        folds = data.assign(score=scores).groupby("held_out_in")
        return folds.apply(lambda rows: sk.roc_auc_score(rows["label"], rows["score"])).mean()

    assert found["scanner"] == pytest.approx(by_fold(data["scanner"] == "old"))
    assert found["mean_grey"] == pytest.approx(by_fold(-data["mean_grey"].astype(float)))
    assert found["batch"] == pytest.approx(0.5, abs=0.08)  # 0.83 if it learnt from its own labels
    assert "alias" not in found
