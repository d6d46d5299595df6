"""Solved heads, of which each fold chooses some for its ensemble: the mechanism of `auto.py`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from mammojax import grid, load_model, load_results, read_rois, run_study, score_rois
from mammojax.training import feature_cache
from tests import tiny


def candidates(settings, table):
    assert (len(table), settings.select.members) == (64, 2)
    return grid({"data.size": [12, 16], "model.tap": ["second", "third"]})


def test_each_fold_averages_what_its_inner_folds_chose_and_predict_does_the_same(
    tmp_path, monkeypatch
):
    passes, pooled = [], feature_cache.pooled_features
    monkeypatch.setattr(feature_cache, "pooled_features", lambda *a: passes.append(1) or pooled(*a))
    data = tiny.noise_manifest(tmp_path / "data", patients=32)
    select = {"ensemble": "*", "select__folds": 2, "select__members": 2, "checkpoint__keep": "all"}
    config = tiny.config(**select, data__path=data, seeds=1, train__solve=True, eval__views=2)
    config.sweep = candidates
    summary = run_study(config, tmp_path / "run")
    assert summary["trials"][0]["name"] == "ensemble" and len(passes) == 2, "one for each size"

    results = load_results(tmp_path / "run")
    chosen = pd.read_csv(tmp_path / "run/tables/selection.csv", dtype={"fold": str})
    assert chosen["penalty"].gt(0).all() and len(chosen) == 4
    expected = []
    for fold, names in chosen.groupby("fold")["chosen"]:
        inner = results.inner_scores.query("fold == @fold and trial != 'ensemble'")
        aucs = {name: roc_auc_score(r["label"], r["score"]) for name, r in inner.groupby("trial")}
        assert aucs[names.iloc[0]] == pytest.approx(max(aucs.values()))
        scores = results.predictions.query("fold == @fold").pivot(index="roi", columns="trial")[
            "score"
        ]
        np.testing.assert_allclose(scores["ensemble"], scores[names].mean(axis="columns"))
        new = score_rois(load_model(tmp_path / "run", fold=fold), data)
        np.testing.assert_allclose(
            new.query("not trained_on")["score"], scores["ensemble"], atol=1e-5
        )
        expected.append(new["score"])
    every = load_model(tmp_path / "run").score(read_rois(data, intensity="raw").pixels)
    np.testing.assert_allclose(every, np.mean(expected, axis=0), atol=1e-6)
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "averaged 2 of 4 candidates" in page and "Adam" not in page
    assert "freeze depth" not in page
