"""Held-out patients reach nothing but their own scores."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mammojax import run_study
from mammojax.data.copies import first_rows
from mammojax.training.batches import training_batches
from tests import stock, tiny


def test_a_model_that_memorises_gains_nothing_unless_the_grouping_is_taken_away(
    tmp_path, monkeypatch
):
    # A patient's pictures are copies here, which would keep them together even under other ids.
    monkeypatch.setattr("mammojax.data.pictures.find_copies", lambda hashes, _: first_rows(hashes))
    draw = np.random.default_rng(0)
    owners = np.repeat(range(120), 4)
    labels = draw.permutation(np.arange(120) % 2)[owners]
    # Each patient has rings of their own, which look the same in every flip and rotation.
    radius = np.hypot(*(np.indices((16, 16)) - 7.5)).astype(int)
    images = draw.uniform(0, 255, (120, 11))[:, radius][owners] + draw.normal(0, 2, (480, 16, 16))

    def held_out_auc(name, patients):
        config = tiny.config(
            data__path=tiny.write_manifest(tmp_path / name, images, labels, patients),
            model__freeze="C0",
            model__batch_norm=True,
            seeds=1,
            split__folds=4,
            eval__views=1,
            train__epochs=15,
            train__batch_size=60,
            train__learning_rate=1e-2,
        )
        (trial,) = run_study(config, tmp_path / f"{name}-run")["trials"]
        assert trial["train_auc"] > 0.9
        return trial["auc_mean"]

    assert held_out_auc("grouped", owners) == pytest.approx(0.5, abs=0.12)
    assert held_out_auc("ungrouped", range(480)) > 0.9


SHIPPED = {"model__freeze": "first", "model__batch_norm": True}


@pytest.mark.parametrize(
    ("stop", "model"), [("plateau", SHIPPED), ("early", SHIPPED), ("early", stock.NETWORK)]
)
def test_nothing_is_fitted_or_chosen_on_held_out_rois(tmp_path, stop, model):
    config = tiny.config(
        data__path=tiny.noise_manifest(tmp_path, patients=24),
        split__kind="holdout",
        **model,
        train__stop=stop,
        train__patience=2,
        train__epochs=8,
    )
    before = tiny.train(config)
    table = pd.read_csv(tmp_path / "manifest.csv")
    held_out = table["split"] == "test"
    table.loc[held_out, "label"] = 1 - table["label"]
    table.to_csv(tmp_path / "manifest.csv", index=False)
    for name in table["image"][held_out]:
        Image.fromarray(np.sort(np.asarray(Image.open(tmp_path / name)))).save(tmp_path / name)
    after = tiny.train(config)
    for key, outcome in before.items():
        assert not np.allclose(after[key].scores, outcome.scores)
        np.testing.assert_array_equal(after[key].history, outcome.history)
        np.testing.assert_equal(after[key].weights, outcome.weights)


def test_an_epoch_shows_each_training_roi_once_and_no_patient_of_another_side():
    job = tiny.job(train__stop="early", split__folds=3)
    patients = job.rois.table["patient"].to_numpy()
    for replica in job.replicas:
        batch = training_batches(replica, epoch=1)
        assert sorted(batch.rois[batch.real > 0]) == replica.fold.train.tolist()
        sides = [
            set(patients[rows].ravel())
            for rows in (batch.rois, replica.validation, replica.fold.test)
        ]
        assert all(sides)
        assert sum(map(len, sides)) == len(set.union(*sides)) == len(set(patients))


def test_each_roi_is_scored_once_per_seed(tmp_path):
    run_study(tiny.config(), tmp_path)
    counts = pd.read_csv(tmp_path / "predictions.csv").groupby(["roi", "seed"]).size()
    assert len(counts) == 48 * 2
    assert (counts == 1).all()


@pytest.mark.parametrize("model", [SHIPPED, stock.NETWORK], ids=["shipped", "own"])
def test_a_score_does_not_depend_on_the_other_held_out_rois(tmp_path, model):
    config = tiny.config(
        data__path=tiny.noise_manifest(tmp_path, patients=24),
        split__kind="holdout",
        **model,
    )
    every = tiny.train(config)
    pd.read_csv(tmp_path / "manifest.csv")[:-5].to_csv(tmp_path / "manifest.csv", index=False)
    for key, fewer in tiny.train(config).items():
        np.testing.assert_allclose(fewer.scores, every[key].scores[:-5], atol=1e-6)
