"""The shipped configs and studies, from their files to their reports."""

import fnmatch
from dataclasses import replace
from itertools import chain, repeat

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from mammojax import convert_weights, load_config, load_results, run_study
from mammojax.config.trials import expand_trials
from mammojax.models.architectures import ARCHITECTURES
from mammojax.models.network import architecture_of
from mammojax.models.weights.conversion import pretrained_shapes
from mammojax.models.weights.initial import random_weights
from mammojax.study.jobs import with_sweep
from mammojax.training.model import build_model
from mammojax.training.planner import make_plan
from tests import tiny
from tests.models.oracles import NAMES
from tests.study.commands import ROOT

STUDIES = {
    "samala_freeze_depth.py": {"split.folds": 2},
    "samala_corruption.py": {"split.folds": 2},
    "samala_laptop.py": {},
    "head_noise.py": {},
    "memorisation.py:full": {"seeds": 2},
    "robust_loss.py": {"model.tap": "second", "split.folds": 2},
    "tsochatzidis_cbis.py": {},
    "tsochatzidis_cv.py": {"split.folds": 2},
}
SHIPPED_FILES = [*ROOT.glob("configs/*.py"), *ROOT.glob("experiments/*.py")]  # adapt.py needs a run
SMALL = {"data.phantom_patients": 20, "data.size": 16, "seeds": 1, "train.epochs": 2}


@pytest.fixture
def stand_ins(monkeypatch):
    """Makes every network's name, depths and pretrained weights those of the tiny network."""
    for name in NAMES:
        stages = chain(("first", "second"), repeat("third"))
        depths = dict(zip(ARCHITECTURES[name].depths, stages, strict=False))
        monkeypatch.setitem(ARCHITECTURES, name, replace(tiny.TINY, depths=depths))
    weights = random_weights(pretrained_shapes(tiny.TINY), seed=7)
    monkeypatch.setattr(
        "mammojax.training.model.load_pretrained",
        lambda name, source, needed: {path: weights[path] for path in needed},
    )


@pytest.mark.parametrize(
    "file", [f for f in SHIPPED_FILES if f.stem != "adapt"], ids=lambda f: f.stem
)
def test_every_trial_has_a_model_and_a_plan_on_its_real_network(file, monkeypatch):
    def described(name):  # in place of a download: timm/ARCHITECTURE.WEIGHTS
        return {"config.json": {"architecture": name.removeprefix("timm/").partition(".")[0]}}

    monkeypatch.setattr("mammojax.models.hub._describe", described)
    for trial in expand_trials(load_config(file, {"plan.memory_gb": 24})):
        model = build_model(trial.settings, architecture_of(trial.settings.model.name).size)
        assert make_plan(model, trial.settings, rois=1696, replicas=1).bytes <= 24e9


@pytest.mark.parametrize(
    ("file", "changes", "solved"),
    [
        ("quickstart.py", {"seeds": 1, "data.size": 32, "train.targets": "margins"}, True),
        ("quickstart.py", {"train.epochs": 2}, False),
        ("quickstart.py", {"model.name": "googlenet"}, False),
        ("quickstart.py", {"model.freeze": "layer3"}, False),
        ("quickstart.py", {"augment.online": True}, False),
        ("quickstart.py:steps", {}, False),
    ],
)
def test_the_quickstart_solves_its_head_unless_told_how_to_train(file, changes, solved):
    (trial,) = expand_trials(with_sweep(load_config(f"configs/{file}", changes)))
    assert (trial.name, trial.settings.train.solve) == ("quickstart", solved)
    assert trial.settings.model.tap == "layer3" * solved


@pytest.mark.parametrize(
    ("file", "part"),
    [
        ("samala_freeze_depth.py", "GoogLeNet-I*"),
        ("samala_corruption.py", "GoogLeNet-I5c*"),
        ("tsochatzidis_cbis.py", "GoogLeNet*"),
        *(pytest.param(file, "*", marks=pytest.mark.full) for file in STUDIES),
    ],
)
def test_each_study_runs_to_its_report_on_stand_in_networks(file, part, stand_ins, tmp_path):
    config = load_config(f"experiments/{file}", SMALL | STUDIES[file])
    summary = run_study(config, tmp_path, only=[part])
    names = fnmatch.filter([trial.name for trial in expand_trials(with_sweep(config))], part)
    assert [trial["name"] for trial in summary["trials"]] == names
    assert all(0 <= trial["auc_mean"] <= 1 for trial in summary["trials"])
    assert "synthetic" in (tmp_path / "report.html").read_text(encoding="utf-8").lower()
    assert (
        len(list(tmp_path.glob("figures/*.png"))) == len(list(tmp_path.glob("figures/*.pdf"))) > 2
    )


@pytest.mark.full
@pytest.mark.parametrize("name", NAMES)
def test_every_network_trains_whole_from_random_weights(name, tmp_path):
    config = tiny.config(
        model__name=name,
        model__freeze="C0",
        model__dense="replace",
        model__auxiliary=any(stage.auxiliary for stage in ARCHITECTURES[name].trunk),
        data__size=64,
        data__phantom_patients=12,
        split__kind="holdout",
        seeds=1,
        eval__views=1,
        train__epochs=2,
        train__learning_rate=1e-4,
    )
    assert run_study(config, tmp_path)["trials"][0]["diverged"] == 0
    assert (load_results(tmp_path).rmsd["rmsd"] > 0).all()


@pytest.fixture
def masses(shared):
    convert_weights("googlenet", shared / "weights/googlenet-bvlc.onnx")
    return shared / "data/cbis-ddsm-masses"


def aucs(file, workdir, overrides):
    return [
        trial["auc_mean"] for trial in run_study(load_config(file, overrides), workdir)["trials"]
    ]


@pytest.mark.full
def test_the_main_job_label_noise_and_the_audit_on_real_masses(masses, tmp_path):
    (main,) = aucs("configs/googlenet_i5c.py", tmp_path / "main", {"data.path": masses})
    assert 0.76 <= main < 0.9
    noisy = aucs("experiments/head_noise.py", tmp_path / "noise", {"data.path": masses})
    assert noisy == sorted(noisy, reverse=True)
    assert (noisy[0], noisy[-1]) == (pytest.approx(main, abs=1e-3), pytest.approx(0.5, abs=0.05))
    labels = load_results(tmp_path / "noise").predictions.groupby("roi")["label"]
    assert (labels.nunique().max(), labels.first().sum()) == (1, 784)

    from benchmarks.label_audit import flip, rankings  # here, where the features are cached

    flipped = flip(masses, "roi", 0.2, 0, tmp_path / "flipped.csv")
    aucs("configs/googlenet_i5c.py", tmp_path / "audit", {"data.path": tmp_path / "flipped.csv"})
    doubts = rankings(tmp_path / "audit", None)
    precisions = doubts.apply(lambda doubt: average_precision_score(flipped[doubts.index], doubt))
    assert precisions.idxmax() == "mammojax"


@pytest.mark.full
def test_deep_training_on_real_masses(masses, tmp_path):
    overrides = {"data.path": masses, "split.kind": "holdout", "seeds": 1, "train.epochs": 8}
    assert 0.78 <= aucs("configs/googlenet_c12.py", tmp_path, overrides)[0] < 0.9


@pytest.mark.full
def test_frozen_resnet50_on_real_masses(masses, tmp_path):
    assert 0.79 <= aucs("configs/resnet50.py", tmp_path, {"data.path": masses})[0] < 0.9


@pytest.mark.full
def test_alexnet_tv_learns_with_its_five_real_convolutions(masses, shared, tmp_path):
    overrides = {
        "data.path": masses,
        "model.name": "alexnet_tv",
        "model.weights": shared / "weights/alexnet-torchvision-features.safetensors",
        "model.tap": "conv5",
        "seeds": 1,
    }
    assert aucs("configs/quickstart.py", tmp_path, overrides)[0] > 0.7


@pytest.mark.full
def test_the_default_rule_lets_googlenet_memorise_random_labels(masses, tmp_path):
    table = pd.read_csv(masses / "manifest.csv")
    table = pd.concat([table.query("split == 'train'")[:200], table.query("split == 'test'")[:30]])
    table.assign(image=f"{masses}/" + table["image"]).to_csv(tmp_path / "manifest.csv", index=False)
    overrides = {"data.path": tmp_path, "split.kind": "holdout", "seeds": 1, "corrupt.labels": 0.5}
    run_study(load_config("configs/googlenet_c12.py", overrides), tmp_path / "run")
    (replica,) = load_results(tmp_path / "run").replicas.itertuples()
    assert (replica.train_rois, replica.stop_reason) == (200, "plateau")
    assert replica.train_auc >= 0.99
