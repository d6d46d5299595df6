"""`ensemble`: the mean score of several trials, as a result and as a model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from mammojax import UserError, export_model, load_model, load_results, run_study, score_rois
from tests import tiny

SWEEP = (
    {"name": "member small", "data.size": 12, "data.intensity": "raw"},
    {"name": "member tapped", "model.tap": "second"},
    {"name": "baseline"},
)


def test_the_ensemble_is_reported_first_and_is_what_predict_uses(tmp_path):
    data = tiny.noise_manifest(tmp_path / "data", patients=24)
    config = tiny.config(SWEEP, data__path=data, ensemble="member*", checkpoint__keep=None)
    partly = run_study(config, tmp_path / "run", only=["member small"])
    assert [trial["name"] for trial in partly["trials"]] == ["member small"]

    first = run_study(config, tmp_path / "run")["trials"][0]
    predictions = load_results(tmp_path / "run").predictions
    scores = predictions.pivot_table("score", ["fold", "seed", "roi", "label"], "trial")
    mean = (scores["member small"] + scores["member tapped"]) / 2
    np.testing.assert_allclose(scores["ensemble"], mean)
    replicas = mean.reset_index(name="score").groupby(["fold", "seed"])
    aucs = [roc_auc_score(rows["label"], rows["score"]) for _, rows in replicas]
    assert (first["name"], first["auc_mean"]) == ("ensemble", pytest.approx(np.mean(aucs)))
    comparisons = pd.read_csv(tmp_path / "run/tables/comparisons.csv")
    assert len(comparisons.query("first == 'ensemble' and second == 'baseline'")) == 1
    assert "at stage first, second" in (tmp_path / "run/gallery.html").read_text(encoding="utf-8")

    model = load_model(tmp_path / "run", fold=1, seed=0)
    new = score_rois(model, data, saliency=tmp_path / "maps").query("not trained_on")
    np.testing.assert_allclose(new["score"], mean["1", 0], atol=1e-5)
    with pytest.raises(UserError, match="with a trial, a fold and a seed"):
        export_model(model, tmp_path / "model")


@pytest.mark.parametrize(
    ("sweep", "pattern", "message"),
    [
        (SWEEP, "baseline", "two or more trials"),
        (SWEEP, "membr", "Unknown trial"),
        ((*SWEEP, {"name": "ensemble"}), "member*", "none may be named"),
        ((*SWEEP, {"split.seed": 1}), "*", "differ in split"),
    ],
)
def test_an_ensemble_that_cannot_be_made_is_refused(sweep, pattern, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run_study(tiny.config(sweep, ensemble=pattern), tmp_path / "run")
    assert not (tmp_path / "run").exists()
