"""The verdicts, on made-up studies whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mammojax.analysis.claims import verdicts
from mammojax.analysis.study import Study
from mammojax.analysis.verdicts import Difference, judge, over_folds
from tests.analysis import workdirs


def words(paper, results):
    return {claim: each.word for claim, each in verdicts(paper, Study(results).scored).items()}


def measured(*scores):
    """Differences that lie so many standard errors above 0."""
    return [Difference(str(z), z, 1.96, 2 * stats.norm.sf(abs(z)), ()) for z in scores]


@pytest.mark.parametrize(
    ("scores", "word", "weakest"),
    [
        ((5, 2.1, 3), "reproduced", 2.1),
        ((5, 1.8, 3), "undecided", 1.8),
        ((-2.1,), "not reproduced", -2.1),
        ((-2.1, 0, 0, 0), "undecided", -2.1),  # one of four may be that low by chance
        ((5, -3, 0, 0), "not reproduced", -3),
        ((5, np.nan), "undecided", 5),
    ],
)
def test_the_rule(scores, word, weakest):
    verdict = judge(measured(*scores))
    assert (verdict.word, verdict.weakest.value) == (word, weakest)


def test_an_interval_over_folds_is_students():
    values = pd.Series([0.2, 0.5, -0.1, 0.4])
    ours, theirs = over_folds("", values), stats.ttest_1samp(values, 0)
    assert ours.p == pytest.approx(theirs.pvalue)
    assert ours.value + ours.margin == pytest.approx(theirs.confidence_interval().high)
    assert judge([over_folds("", pd.Series([0.01] * 4))]).word == "reproduced"
    assert judge([over_folds("", pd.Series([0.01]))]).word == "undecided"


def test_a_ladder_whose_auc_falls_and_whose_rmsd_rises_with_depth():
    results = workdirs.make_results(workdirs.ladder(), patients=2000, seeds=5)
    results.rmsd.loc[results.rmsd["stage"] == "inception_5b", "rmsd"] *= 1.5
    head = results.predictions["trial"] == "googlenet,I5c"
    results.predictions.loc[head, "score"] **= 1 + results.predictions["label"] / 2
    assert words("samala", results) == {
        "Freezing only AlexNet's first layers is best": "not reproduced",  # C0 is
        "Freezing all of AlexNet is worst": "reproduced",
        "AlexNet-C1 beats F8 on true labels": "reproduced",
        "RMSD peaks in AlexNet's first layer": "not reproduced",
        "Freezing only GoogLeNet's first layers is best": "not reproduced",
        "Freezing all of GoogLeNet is worst": "reproduced",
        "GoogLeNet-C12 beats I5c on true labels": "reproduced",
        "RMSD peaks in GoogLeNet's last block": "reproduced",
    }


def test_an_alexnet_with_new_dense_layers_is_judged_on_its_convolutions_alone():
    ladder = [workdirs.model("alexnet_tv", f"C{depth}") for depth in range(6)]
    results = workdirs.make_results(ladder, patients=2000, seeds=5)
    results.rmsd.loc[results.rmsd["stage"] == "conv1", "rmsd"] *= 20
    results.rmsd.loc[~results.rmsd["stage"].str.startswith("conv"), "rmsd"] *= 1000
    found = words("samala", results)
    assert found.pop("RMSD peaks in AlexNet-tv's first layer") == "reproduced"
    assert list(found) == ["Freezing only AlexNet-tv's first layers is best"]


def test_a_corruption_study_in_which_every_stage_moves_more_under_noise():
    results = workdirs.make_results(workdirs.corruption_study(), patients=400, seeds=5)
    head = results.replicas["trial"].str.contains("I5c")
    results.replicas["train_auc"] = np.where(head, 0.8, 1.0)
    found = {c: w for c, w in words("samala", results).items() if "GoogLeNet" in c}
    assert [claim for claim, word in found.items() if word != "reproduced"] == [
        "GoogLeNet-I5c overtakes C12 beyond 20% noise",
        "GoogLeNet-C12's RMSD does not grow with label noise in its last two blocks",
    ]
    assert len(found) == 8


def test_a_replica_that_did_not_converge_leaves_its_claims_undecided():
    study = workdirs.transfer_study(["alexnet", "resnet50", "googlenet"])
    results = workdirs.make_results(study, patients=400, diverged=[(0, "1", 0)])
    results.replicas.loc[len(results.replicas) - 1, "stop_reason"] = "limit"
    found = [word for claim, word in words("tsochatzidis", results).items() if "-tuning" in claim]
    assert found == ["undecided", "reproduced", "undecided"]


def test_two_trials_of_one_kind_decide_nothing():
    study = workdirs.transfer_study(["resnet50"], rates=(1e-5, 1e-4))
    assert not words("tsochatzidis", workdirs.make_results(study))


@pytest.mark.parametrize(("seeds", "word"), [(1, "undecided"), (5, "reproduced")])
def test_a_single_model_decides_no_claim(seeds, word):
    study = workdirs.transfer_study(["resnet50"])
    results = workdirs.make_results(study, patients=400, folds=1, seeds=seeds)
    assert list(words("tsochatzidis", results).values()) == [word]
