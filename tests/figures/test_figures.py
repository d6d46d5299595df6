from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mammojax.analysis.study import Study
from mammojax.figures import (
    clinical_tables,
    cohort,
    learning,
    methods,
    paper_tables,
    style,
    sweeps,
    weight_change,
)
from mammojax.figures.report import FIGURES, write_report
from tests.analysis.workdirs import (
    corruption_study,
    ladder,
    make_results,
    model,
    transfer_study,
    write_workdir,
)

ALWAYS = {"auc", "learning_curves", "roc", "calibration", "decision_curve"}
NOISE = {"generalisation_gap", "learning_label_noise", "rmsd_corruption"}
SHUFFLE = {"generalisation_gap", "learning_pixel_shuffle", "rmsd_corruption"}
LADDER = {"freeze_depth", "rmsd_freeze_depth"}


def study_of(sweep, **options):
    return Study(make_results(sweep, **{"folds": 2, "seeds": 1, "epochs": 3} | options))


def line(axes, name):
    return next(line for line in axes.lines if line.get_label() == f" {name}")


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        (ladder()[:2], LADDER | {"rmsd_stages"}),
        ([ladder()[1], ladder()[10]], set()),
        (corruption_study()[24:27], NOISE),
        (corruption_study()[7:8], SHUFFLE | {"rmsd_stages"}),
        ([{"corrupt.labels": 0.2, "corrupt.pixels": "fixed"}], SHUFFLE),
        (transfer_study(["vgg16"]), {"transfer"}),
        (transfer_study(["vgg16"], (1e-4, 1e-5))[2:], {"learning_rate"}),
        ([{"train.batch_size": size} for size in range(1, 10)], set()),
    ],
)
def test_figures_follow_what_the_trials_vary(sweep, expected):
    study = study_of(sweep)
    with style.journal_style():
        plots = {make.__name__: plot for make in FIGURES if (plot := make(study))}
    assert set(plots) == ALWAYS | expected
    for name, plot in plots.items():
        for axes in plot.figure.axes:
            assert axes.get_xlabel()
            assert axes.get_ylabel() or name == "auc"


def test_the_ladder_is_in_order_of_depth_with_the_papers_values():
    sweep = [model("googlenet", depth) for depth in ("I5c", "C12", "I4b")]
    study = study_of(sweep, paper="samala")
    (axes,) = sweeps.freeze_depth(study).figure.axes
    replicas = study.results.predictions.groupby(["trial", "fold"])
    aucs = replicas.apply(lambda r: roc_auc_score(r["label"], r["score"])).groupby("trial").mean()
    depths = [label.get_text() for label in axes.get_xticklabels()]
    assert depths == ["C12", "I4b", "I5c"]
    np.testing.assert_allclose(
        line(axes, "Mean").get_ydata(), aucs[[f"googlenet,{d}" for d in depths]]
    )
    np.testing.assert_equal(line(axes, "Paper, on its data").get_ydata(), [0.83, np.nan, 0.77])


def test_a_stopped_replica_keeps_its_last_value():
    study = study_of([{"corrupt.labels": 0.1}], seeds=3, epochs=12)
    replicas = study.results.history.groupby(["fold", "seed"])
    assert replicas.size().nunique() > 1
    curve = line(learning.learning_label_noise(study).figure.axes[0], "10%").get_ydata()
    assert curve[-1] == pytest.approx(replicas["train_auc"].last().mean())


def test_frozen_stages_are_not_plotted():
    study = study_of([model("alexnet", "C0"), model("alexnet", "F7")])
    values = line(weight_change.rmsd_freeze_depth(study).figure.axes[0], "F7").get_ydata()
    moved = study.results.rmsd.query("trial == 'alexnet,F7'").groupby("stage")["rmsd"].mean()
    np.testing.assert_allclose(values, [np.nan] * 7 + [moved["fc8"], moved["head"]])


@pytest.mark.parametrize("synthetic", [True, False])
def test_only_synthetic_figures_are_stamped(tmp_path, synthetic):
    figure, _ = style.grid(1, 1, 1)
    style.save(figure, tmp_path / "figure", synthetic)
    assert ("synthetic" in figure.get_suptitle()) == synthetic


@pytest.mark.parametrize(("kind", "aucs"), [("holdout", (0.637, 0.804)), ("cv", (0.595, 0.856))])
def test_tsochatzidis_tables_take_the_data_set_that_is_split_alike(kind, aucs):
    sweep = [trial | {"split.kind": kind} for trial in transfer_study(["resnet50"], (1e-4, 1e-5))]
    study = study_of(sweep, paper="tsochatzidis")
    tables = paper_tables.tsochatzidis_table2(study), paper_tables.tsochatzidis_table3(study)
    assert tuple(table.values["paper_auc"].item() for table in tables) == aucs
    parameters = paper_tables.tsochatzidis_table1(study).values
    assert parameters["paper_best_epoch"].tolist() == [4, 104]
    assert parameters["best_epoch"].between(1, 4).all()


def test_the_methods_state_the_config():
    sweep = [{"corrupt.labels": p, "train.epochs": 7, "train.stop": "never"} for p in (0, 0.3)]
    text = " ".join(methods.methods(study_of(sweep)).values())
    for phrase in ("160 synthetic phantom ROIs", "up to I5c", "for 7 epochs", "0 or 0.3", "1e-4"):
        assert phrase in text
    assert "shuffled" not in text


@pytest.mark.parametrize(
    ("limited", "phrase"),
    [
        (6, "none met that rule, and 6 ran"),
        (2, "4 met that rule, and 2 ran"),
        (0, "6 met that rule."),
    ],
)
def test_the_methods_say_what_ended_the_training(limited, phrase):
    study = study_of([{}], seeds=3)
    study.results.replicas.loc[: limited - 1, "stop_reason"] = "limit"
    text = methods.methods(study)["Models and training"]
    assert phrase in text
    assert "reached a plateau" not in text


@pytest.mark.parametrize(("earlier", "phrase"), [(True, "an earlier run"), (False, "weight file")])
def test_the_methods_tell_an_earlier_run_from_a_file(earlier, phrase):
    seen = {"0123456789abcdef": {}} if earlier else {}
    text = " ".join(
        methods.methods(study_of([{"model.weights": "/a/b"}], seen_earlier=seen)).values()
    )
    assert (phrase in text, "file" in text, "/a/b" in text) == (True, not earlier, False)


def test_the_methods_name_every_choice_of_training():
    changes = {
        "train.optimizer": "lion",
        "train.weight_decay": 0.05,
        "train.clip_norm": 2.0,
        "train.stage_decay": 0.0,
        "train.average_from": 7,
        "model.head": "own:Attention",
        "augment.function": "own:blur",
        "augment.online": True,
    }
    text = methods.methods(study_of([changes]))["Models and training"]
    for phrase in (
        "lion",
        "decay of 0.05",
        "norm of 2.0",
        "by 0.0 for",
        "from epoch 7",
        "Attention",
        "flip and then",
    ):
        assert phrase in text
    assert "Adam" not in text
    assert "fixed views" not in text


def test_an_adapted_model_stands_beside_the_unadapted_one_and_one_trained_alone():
    start = {"model.weights": "runs/public"}
    sweep = [start | {"name": "a"}, start | {"name": "b", "train.epochs": 0}, {"name": "c"}]
    study = study_of(sweep, seen_earlier={"0123456789abcdef": {}})
    values = clinical_tables.adaptation(study).values
    assert values["role"].tolist() == ["Adapted", "Unadapted", "Trained here alone"]
    np.testing.assert_allclose(values["gain"][1:], values["auc"][0] - values["auc"][1:])
    assert "For b, the starting weights were not" in methods.methods(study)["Models and training"]


def test_the_flow_runs_from_the_sources_rows_to_the_analysed_rois():
    preparation = {"rois": 170, "skipped": {"missing file": 5}}
    data = {"synthetic": False, "preparation": preparation}
    results = make_results([{"split.kind": "holdout"}], folds=2, data=data)
    study = Study(replace(results, predictions=results.predictions.query("fold == '0'")))
    assert cohort.cases(study).values["rois"].tolist() == [175, 5, 10, 160, 80, 80]
    assert methods.exclusions(study).endswith(
        "5 (missing file) and 10 (removed from the manifest)."
    )


def test_folds_that_could_be_patients_get_letters():
    def names(patients):
        study = study_of([{"split.kind": "column"}], patients=patients)
        study.results.config["trials"][0]["folds"] = ["north", "south"]
        predictions = study.results.predictions
        predictions["fold"] = predictions["fold"].map({"0": "north", "1": "south"})
        return list(study.fold_names.values())

    assert names(patients=8) == ["A", "B"]
    assert names(patients=80) == ["north", "south"]


@pytest.mark.full
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("sweep", "paper", "tables"),
    [
        (ladder(), "samala", {"samala_auc"}),
        (corruption_study(), "samala", {"samala_auc"}),
        (
            transfer_study(rates=(1e-4, 1e-5)),
            "tsochatzidis",
            {f"tsochatzidis_table{n}" for n in "123"},
        ),
        (
            [
                {"train.batch_size": size, "name": f"{size} " + "long " * 50}
                for size in range(1, 71)
            ],
            "",
            set(),
        ),
    ],
)
def test_whole_studies_are_reported_without_a_warning(tmp_path, sweep, paper, tables):
    write_report(write_workdir(make_results(sweep, paper=paper), tmp_path))
    page = (tmp_path / "report.html").read_text()
    assert all(f'id="table-{name}"' in page for name in tables | {"comparisons", "subgroups"})
