import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from mammojax.analysis.audit import audit_labels
from mammojax.analysis.trials import split_trials
from tests.analysis.workdirs import make_results


def audit_of(results):
    return audit_labels(results.data, split_trials(results)[0])


def test_a_lone_rois_doubt_is_the_probability_of_the_other_label():
    results = make_results()
    results.data["patient"] = results.data["roi"]
    audit = audit_of(results).set_index("roi")
    scores = results.predictions.groupby("roi")["score"].mean()[audit.index]
    np.testing.assert_allclose(audit["doubt"], abs(audit["label"] - scores))
    assert audit["doubt"].is_monotonic_decreasing and len(audit) == len(results.data)


def test_only_views_of_the_same_breast_vouch_for_each_other():
    results = make_results(seeds=1)
    results.predictions["score"] = results.predictions["roi"].map({"roi-00000": 1.0}).fillna(0.5)
    assert (audit_of(results)["doubt"] > 0.5).sum() == 2
    results.data["side"] = ["LEFT", "RIGHT"] * 80
    assert audit_of(results)["doubt"].tolist()[:2] == [pytest.approx(1), 0.5]


def test_flips_rank_higher_than_by_each_rois_own_score():
    results = make_results(patients=2000, seeds=1)
    flipped = np.random.default_rng(1).random(len(results.data)) < 0.2
    results.data["label"] ^= flipped
    audit = audit_of(results).sort_index()
    alone = average_precision_score(flipped, abs(audit["label"] - audit["score"]))
    assert average_precision_score(flipped, audit["doubt"]) > alone > 0.3
