"""Validates finished models, mammojax's own or any others, on new labelled data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mammojax.analysis.decisions import unfitted_rule
from mammojax.analysis.disclosure import letters, printed_name
from mammojax.analysis.options import Metric, Options, stored_options
from mammojax.analysis.readers import check_columns
from mammojax.analysis.score_tables import join_rois, read_scores
from mammojax.analysis.study import Study
from mammojax.analysis.trials import TrialResult
from mammojax.analysis.validation import (
    OUTPUT_COLUMNS,
    TRAINED_PATIENT,
    TRAINED_PICTURE,
    Candidate,
    Validation,
    validation_of,
)
from mammojax.config.loading import Config
from mammojax.data.census import census
from mammojax.data.patient_patterns import pattern_advice
from mammojax.data.phantoms import holds_phantoms
from mammojax.data.seen import BY_ID, BY_PICTURE
from mammojax.data.sets import PATTERN_OPTION, OpenSets, Paths, image_paths, open_new
from mammojax.errors import UserError, unknown
from mammojax.figures.gallery import write_gallery
from mammojax.figures.report import OwnFigures, check_figure_names
from mammojax.figures.validation_folder import check_folder, write_validation
from mammojax.results import load_results

if TYPE_CHECKING:  # A table of scores is validated without JAX.
    from mammojax.inference.ensemble import Ensemble
    from mammojax.inference.scoring import Scored

_REASONS = {BY_ID: TRAINED_PATIENT, BY_PICTURE: TRAINED_PICTURE, "": ""}


class _Own(NamedTuple):
    """A model that mammojax trained."""

    workdir: Path
    run: Study
    trial: TrialResult


def validate_models(
    workdirs: Paths = (),
    data: Paths = (),
    *,
    out: str | Path,
    scores: Paths = (),
    trials: Sequence[str] = (),
    readers: Sequence[str] = (),
    sensitivity: float | None = None,
    threshold: float | None = None,
    ids_clash: bool = False,
    patient_pattern: str | None = None,
    config: Config | None = None,
    show: Sequence[str] = (),
    metrics: Mapping[str, Metric] | None = None,
    figures: OwnFigures | None = None,
) -> dict[str, Any]:
    """Tests finished models on new labelled ROIs, as `python -m mammojax.validate` does.

    Patients and pictures that a model was trained on are left out, and counted. Several models are
    judged on the same ROIs, and compared in pairs.

    Args:
        workdirs: One finished run, or several.
        data: The labelled ROIs, in any form that `data.path` takes.
        out: The folder for `report.html`, `predictions.csv`, `summary.json`, tables and figures.
        scores: Tables of other models' scores, with the columns `roi, patient, label, score`.
        trials: Which trials of a study. By default its ensemble, or else all.
        readers: Manifest columns of radiologists' ratings, to compare with.
        sensitivity: What the threshold aims for, on the training run's held-out scores.
        threshold: Your own score from which a mass is called malignant, for every model.
        ids_clash: Set it if these patients' ids only happen to equal training patients' ids.
        patient_pattern: Finds the patients in the images' paths. The default is the run's own.
        config: The config, or its file, that defines a run's own network or head.
        show: Columns whose values the report prints even if they could be dates or paths.
        metrics, figures: Your own, as for `write_report`.

    Returns:
        The content of `summary.json`.

    Example:
        >>> summary = mammojax.validate_models("runs/mine", "new-masses", out="validation")
        >>> summary["validation"]["patients"], len(summary["trials"][0]["auc_ci"])
        (12, 2)
    """
    out, files = Path(out).expanduser(), _paths(scores)
    if bool(_paths(workdirs)) != bool(_paths(data)) or not (files or _paths(data)):
        raise UserError("Give a WORKDIR and the DATA that it scores, or --scores=FILE, or both.")
    asked = {"sensitivity": sensitivity, "threshold": threshold}
    options = Options(readers, show=show).updated(metrics=metrics, **asked)
    check_figure_names(figures or {})
    check_folder(out)
    own = list(
        _own_models(_paths(workdirs), [trials] if isinstance(trials, str) else trials, asked)
    )
    tables = [read_scores(file) for file in files]
    listed = [rois for rois, _ in tables]
    sets = [
        open_new(each.run.results.config["data"], data, ids_clash, patient_pattern) for each in own
    ]
    described = [*map(_manifest, sets), *listed]
    check_columns(pd.concat(described, ignore_index=True), options)

    candidates: list[Candidate] = []
    scored: list[tuple[Ensemble, Scored]] = []
    for (workdir, run, trial), opened in zip(own, sets, strict=True):
        model, found = _score(workdir, trial.name, config, opened, ids_clash)
        scored = scored or [(model, found)]  # Only the first model's pictures are shown.
        listed.insert(len(candidates), _listed(found))
        values = found.table.set_index("roi")["score"]
        rule = run.rule_for_new_data(trial.name)
        candidates.append(Candidate(trial.name, trial.label, values, rule, (run, trial)))
    for name, values in (each for _, models in tables for each in models.items()):
        candidates.append(Candidate(name, printed_name(name, ""), values, unfitted_rule(options)))
    origins = [each.workdir for each in own] + [
        f for f, t in zip(files, tables, strict=True) for _ in t[1]
    ]

    about = {
        "synthetic": any(each.run.results.synthetic for each in own)
        or any(map(holds_phantoms, described)),
        "preparation": scored[0][1].rois.preparation if scored else None,
        "ids_clash": ids_clash,
    }
    rois = join_rois(listed, " and ".join(map(str, [*_paths(data), *files])))
    study = validation_of(rois, _told_apart(candidates, origins), about, options)
    summary = write_validation(study, out, figures or {})
    if scored:
        _illustrate(study, out, *scored[0])
    return summary


def _paths(given: Paths) -> list[Path]:
    return [
        Path(path).expanduser() for path in ([given] if isinstance(given, str | Path) else given)
    ]


def _own_models(
    workdirs: list[Path], names: Sequence[str], asked: dict[str, Any]
) -> Iterator[_Own]:
    runs = {}
    for workdir in workdirs:
        results = load_results(workdir)
        runs[workdir] = Study(results, stored_options(results).updated(**asked))
    known = {t.name for run in runs.values() for t in run.with_ensemble(run.all_trials)}
    if missing := [name for name in names if name not in known]:
        raise unknown("trial", missing[0], sorted(known))
    for workdir, run in runs.items():
        chosen = [trial for trial in run.with_ensemble(run.all_trials) if trial.name in names]
        for trial in chosen or ([run.ensemble] if run.ensemble else run.all_trials):
            yield _Own(workdir, run, trial)


def _manifest(sets: OpenSets) -> pd.DataFrame:
    if "label" not in sets.table:
        raise UserError(
            f"{sets.source} has no label column, which a validation needs. Add it, or score the "
            "ROIs with `python -m mammojax.predict`."
        )
    if "patient" not in sets.table:
        raise UserError(
            f"{sets.source} has no patient column, which a validation needs. Add it, or take the "
            f"patients from the paths. {pattern_advice(image_paths(sets.table), PATTERN_OPTION)}"
        )
    if len(nameless := sets.table["roi"][sets.table["patient"] == ""]):
        raise UserError(f"{sets.source}, ROI {nameless.iloc[0]!r} has no patient. Fill it in.")
    return sets.table


def _score(
    workdir: Path, trial: str, config: Config | None, sets: OpenSets, ids_clash: bool
) -> tuple["Ensemble", "Scored"]:
    from mammojax.inference.ensemble import load_model
    from mammojax.inference.scoring import score_set
    from mammojax.training.compilations import kept_compilations

    with kept_compilations():
        model = load_model(workdir, trial, config=config)
        return model, score_set(model, sets, ids_clash)


def _listed(scored: Scored) -> pd.DataFrame:
    table, rois = scored.table, census(scored.rois)
    rois = rois.rename(
        columns={name: f"manifest_{name}" for name in ("reason", "unusual", *OUTPUT_COLUMNS)}
    )
    reason = table["known_by"].map(_REASONS)
    return rois.assign(label=table["label"].astype(float), unusual=table["unusual"], reason=reason)


def _told_apart(candidates: list[Candidate], origins: list[Path]) -> list[Candidate]:
    """Equal names get their file's or workdir's name before them. Labels become letters instead."""

    def repeated(texts: list[str]) -> np.ndarray:
        return pd.Series(texts).duplicated(keep=False).to_numpy()

    names = [each.name for each in candidates]
    for part in ("stem", "parent"):
        places = (Path(getattr(path.absolute(), part)).name for path in origins)
        names = [
            f"{place} {name}" if same and place != name else name
            for name, place, same in zip(names, places, repeated(names), strict=True)
        ]
    if repeated(names).any():
        raise UserError(
            f"Two models are named {names[repeated(names).argmax()]!r}. Give each once."
        )
    labels = [
        each.label if name == each.name else printed_name(name, "")
        for each, name in zip(candidates, names, strict=True)
    ]
    return [
        each._replace(name=name, label=f"model {letter}" if same or not label else label)
        for each, (name, letter), label, same in zip(
            candidates, letters(names).items(), labels, repeated(labels), strict=True
        )
    ]


def _illustrate(study: Validation, out: Path, model: Ensemble, scored: Scored) -> None:
    rows = pd.Index(scored.rois.table["roi"]).get_indexer(study.results.data["roi"])
    model = replace(model, rule=study.candidates[0].rule)

    def explain(trial: TrialResult, cases: pd.DataFrame) -> tuple[dict[int, np.ndarray], str]:
        inputs = [pixels[rows[cases.index]] for pixels in scored.inputs]
        maps = model.heat_maps(inputs, cases["score"].to_numpy(), model.saliency_stages(""))
        return dict(zip(cases.index, maps, strict=True)), "Orange marks the evidence for the call."

    write_gallery(study, out, scored.rois.pixels[rows], explain=explain)
