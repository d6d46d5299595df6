import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve as sk_calibration_curve

from mammojax.analysis import comparisons, metrics
from mammojax.analysis.calibration import calibration_curve
from mammojax.analysis.comparisons import compare_trials
from mammojax.analysis.rates import choose_rates
from mammojax.analysis.trials import split_trials
from mammojax.analysis.weight_change import weight_change
from tests.analysis.workdirs import make_results, model, summarise, transfer_study


def by_replica(predictions, measure):
    return predictions.groupby(["fold", "seed"]).apply(lambda r: measure(r["label"], r["score"]))


def specificity_at_90(labels, scores):
    false_alarms, hits, _ = sk.roc_curve(labels, scores, drop_intermediate=False)
    return 1 - false_alarms[hits >= 0.9].min()


def test_every_measure_matches_scikit_learn():
    results = make_results(seeds=3)
    results.predictions["score"] = results.predictions["score"].round(2)  # Makes ties.
    (entry,) = summarise(results)["trials"]
    oracles = {
        "auc_mean": sk.roc_auc_score,
        "accuracy": lambda y, s: sk.accuracy_score(y, s >= 0.5),
        "sensitivity": lambda y, s: sk.recall_score(y, s >= 0.5),
        "specificity": lambda y, s: sk.recall_score(y, s >= 0.5, pos_label=0),
        "specificity_at_90_sensitivity": specificity_at_90,
        "brier": sk.brier_score_loss,
    }
    for name, oracle in oracles.items():
        assert entry[name] == pytest.approx(by_replica(results.predictions, oracle).mean()), name
    aucs = by_replica(results.predictions, sk.roc_auc_score)
    assert entry["auc_std"] == pytest.approx(aucs.groupby("fold").mean().std())
    assert entry["auc_seed_std"] == pytest.approx(aucs.groupby("seed").mean().std())
    assert entry["auc_ci"][0] < entry["auc_mean"] < entry["auc_ci"][1]


def test_curves_match_scikit_learn():
    results = make_results(folds=1, seeds=1, patients=400)
    (trial,) = split_trials(results)
    observed, predicted = sk_calibration_curve(
        *results.predictions[["label", "score"]].T.values, n_bins=10, strategy="uniform"
    )
    np.testing.assert_allclose(calibration_curve(trial.folds).T, (predicted, observed))
    results.predictions["score"] = results.predictions["score"].round(1)
    (trial,) = split_trials(results)
    assert sk.auc(*metrics.roc_curve(trial.folds)) == pytest.approx(trial.auc.value, abs=1e-3)


def test_the_order_of_rows_does_not_matter():
    results = make_results()
    shuffled = replace(results, predictions=results.predictions.sample(frac=1, random_state=0))
    assert summarise(shuffled) == summarise(results)


def test_diverged_replicas_are_counted_and_never_averaged():
    sweep = [{"name": "some"}, {"name": "all", "seeds": 1}]
    diverged = [(0, "0", 1), (1, "0", 0), (1, "1", 0)]
    results = make_results(sweep, folds=2, seeds=3, diverged=diverged)
    some, every = json.loads(json.dumps(summarise(results), allow_nan=False))["trials"]
    aucs = by_replica(results.predictions, sk.roc_auc_score)
    assert (some["replicas"], some["diverged"]) == (5, 1)
    assert some["auc_mean"] == pytest.approx(aucs.mean())
    assert some["auc_seed_std"] == pytest.approx(aucs.groupby("seed").mean()[[0, 2]].std())
    assert (every["replicas"], every["diverged"]) == (0, 2)
    assert every["auc_mean"] is every["auc_ci"] is every["accuracy"] is None
    assert len(split_trials(results)[0].history.groupby(["fold", "seed"])) == 5


def test_one_fold_and_one_seed_have_no_deviation():
    (entry,) = summarise(make_results(folds=1, seeds=1))["trials"]
    assert entry["auc_std"] is entry["auc_seed_std"] is None
    assert len(entry["auc_ci"]) == 2


def test_a_fold_of_one_class_has_no_auc():
    results = make_results()
    results.predictions.loc[results.predictions["fold"] == "0", "label"] = 0
    (entry,) = summarise(results)["trials"]
    aucs = by_replica(results.predictions.query("fold != '0'"), sk.roc_auc_score)
    assert (entry["folds"], entry["auc_mean"]) == (3, pytest.approx(aucs.mean()))


def test_clusters_are_the_groups_of_patients():
    results = make_results(seeds=1, folds=1)
    apart = replace(results, data=results.data.assign(group=range(len(results.data))))
    assert split_trials(results)[0].auc.variance > 1.3 * split_trials(apart)[0].auc.variance


def test_comparisons_use_the_folds_that_both_trials_finished(monkeypatch):
    sweep = [{"name": "a"}, {"name": "b", "seeds": 1}, {"name": "c", "corrupt.labels": 0.5}]
    results = make_results(sweep, diverged=[(1, "2", 0)])
    table = compare_trials(split_trials(results)).set_index(["first", "second"])
    shared = results.predictions.query("fold != '2'").groupby("trial")
    a, b = (by_replica(shared.get_group(name), sk.roc_auc_score).mean() for name in "ab")
    assert table.loc[("a", "b"), "difference"] == pytest.approx(a - b)
    assert table.loc[("a", "c"), "p_holm"] < 0.05 < table.loc[("a", "b"), "p_holm"]
    assert table["p_holm"].min() == pytest.approx(3 * table["p"].min())
    monkeypatch.setattr(comparisons, "MOST_FOR_ALL_PAIRS", 2)
    assert compare_trials(split_trials(results))["first"].tolist() == ["a", "a"]


def test_each_fold_takes_its_rate_from_its_own_validation_set():
    results = make_results(transfer_study(["alexnet"], (1e-4, 1e-5))[:2], folds=2)
    fast, slow = (trial["name"] for trial in results.config["trials"])

    def favoured(table):
        return table["trial"] == table["fold"].map({"0": fast, "1": slow})

    results.history["val_auc"] = np.where(favoured(results.history), 0.9, 0.6)
    # The held-out scores point the other way.
    predictions = results.predictions
    predictions["score"] = (predictions["label"] != favoured(predictions)).astype(float)
    (chosen,) = choose_rates(split_trials(results))
    assert dict(chosen.replicas[["fold", "learning_rate"]].values) == {"0": 1e-4, "1": 1e-5}
    assert chosen.auc.value == 0


def test_rates_are_not_chosen_without_validation():
    trials = split_trials(make_results([{"train.learning_rate": rate} for rate in (1e-3, 1e-4)]))
    assert [t.variant for t in choose_rates(trials)] == [
        "learning_rate=0.001",
        "learning_rate=0.0001",
    ]


def test_weight_change_counts_the_steps_up_to_the_restored_epoch():
    results = make_results([model("googlenet", "I5b")], folds=2)
    results.replicas[["steps", "epochs", "best_epoch"]] = 1000, 20, 10
    change = weight_change(split_trials(results)[0])
    relative = results.rmsd.groupby("stage")["relative"].mean()[["inception_5b", "head"]]
    pd.testing.assert_series_equal(change["per_1000_steps"], 2 * relative, check_names=False)
