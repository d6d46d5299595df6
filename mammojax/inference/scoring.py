"""Scores ROIs on disk, and validates the scores where there are labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mammojax.analysis import metrics
from mammojax.analysis.intervals import HeldOut, estimate
from mammojax.data.intensity import telling_range
from mammojax.data.labels import CLASS_NAMES, LABEL_HELP, parse_label
from mammojax.data.patients import patient_groups
from mammojax.data.rois import Rois, decode
from mammojax.data.screening import refuse_unscorable, unusual
from mammojax.data.sets import OpenSets, Paths, open_new
from mammojax.errors import UserError
from mammojax.figures.pictures import roi_png
from mammojax.inference.ensemble import Ensemble
from mammojax.inference.score_files import refuse_unwritable
from mammojax.storage import atomic, digest, safe_name

_ENDING = ".grad-cam.png"
_STATISTICS = {
    "AUC": metrics.auc_terms,
    "Accuracy": metrics.accuracy_terms,
    "Sensitivity": metrics.sensitivity_terms,
    "Specificity": metrics.specificity_terms,
}


@dataclass(frozen=True, eq=False)
class Scored:
    table: pd.DataFrame  # As `score_rois` gives it.
    rois: Rois  # At the first member's size and intensity.
    inputs: list[np.ndarray]  # The pixels that each member took.


def score_set(
    ensemble: Ensemble,
    sets: OpenSets,
    ids_clash: bool = False,
    saliency: str | Path | None = None,
    stage: str = "",
) -> Scored:
    """Reads new ROIs, refuses what cannot be scored, and scores the rest. See `score_rois`."""
    if saliency is not None:
        stages, folder = ensemble.saliency_stages(stage), _picture_folder(saliency)
    trained = ensemble.data["preparation"]
    known = sets.table[sets.table.columns.intersection(["patient", "label"])]
    if "label" in known:
        known = known.assign(label=pd.array(_labels(sets), "Int64"))
    ensemble.covariates_of(sets.table, len(sets.table))  # refuses a bad column before the images

    read: dict[tuple[int, str], Rois] = {}
    forms = [(member.model.size, member.intensity) for member in ensemble.members]
    for form in dict.fromkeys(forms):
        pictures = read[forms[0]].pictures if read else None
        read[form] = decode(sets, *form, pictures=pictures, usual=telling_range(trained))
        if not pictures:
            refuse_unscorable(read[form], ensemble.members[0].inputs, trained)
    rois, inputs = read[forms[0]], [read[form].pixels for form in forms]
    known_by = ensemble.seen.recognise(rois, ids_clash)
    summaries = (member.inputs for member in ensemble.members)
    scores, rule = ensemble.score_inputs(inputs, rois.table), ensemble.rule
    columns = {
        "roi": rois.table["roi"],
        "score": scores,
        "trained_on": known_by != "",
        "known_by": known_by,
        "unusual": unusual(zip(map(read.__getitem__, forms), summaries, strict=True)),
        "call": np.take(CLASS_NAMES, (scores >= rule.threshold).astype(int)),
    }
    if rule.recalibration:
        columns["recalibrated"] = rule.recalibration(scores)
    table = pd.DataFrame(columns).join(known)
    if saliency is not None:
        maps = ensemble.heat_maps(inputs, scores, stages)
        table["saliency"] = _write_pictures(folder, rois, maps)
    return Scored(table, rois, inputs)


def score_rois(
    ensemble: Ensemble,
    path: Paths,
    saliency: str | Path | None = None,
    stage: str = "",
    ids_clash: bool = False,
    patient_pattern: str | None = None,
) -> pd.DataFrame:
    """Scores ROIs on disk, as `python -m mammojax.predict` does.

    Args:
        ensemble: The model, from `load_model`.
        path: A manifest, a folder of images or of classes, or one image. Or a list of such sets.
        saliency: A folder for Grad-CAM pictures. Their names go into the column `saliency`.
        stage: The stage that those pictures show.
        ids_clash: Set it if these patients' ids only happen to equal training patients' ids.
        patient_pattern: Finds the patients in the images' paths. The default is the run's own.

    Returns:
        A data frame with a row for each ROI. docs/using-models.md lists its columns.

    Example:
        >>> scores = mammojax.score_rois(mammojax.load_model("runs/mine"), "new-masses")
        >>> scores.query("not trained_on")[["roi", "score", "call"]].shape
        (24, 3)
    """
    sets = open_new(ensemble.data, path, ids_clash, patient_pattern)
    return score_set(ensemble, sets, ids_clash, saliency, stage).table


def _write_pictures(folder: Path, rois: Rois, maps: Iterable[np.ndarray]) -> list[str]:
    # The hash tells apart ids that are the same once they are safe as file names.
    names = [f"{safe_name(roi)}-{digest(roi)[:8]}{_ENDING}" for roi in rois.table["roi"]]
    for name, pixels, heat in zip(names, rois.pixels, maps, strict=True):
        with atomic(folder / name) as partial:
            partial.write_bytes(roi_png(pixels, heat))
    return names


def _picture_folder(path: str | Path) -> Path:
    """A folder of its own, or the pictures would be read as ROIs the next time."""
    folder = Path(path).expanduser()
    others = (file for file in folder.glob("[!.]*") if not file.name.endswith(_ENDING))
    if folder.is_file() or any(others):
        raise UserError(f"{folder} holds other files. Give a new folder for the Grad-CAM pictures.")
    refuse_unwritable(folder)
    return folder


def validate(scored: Scored, threshold: float) -> dict[str, Any] | None:
    """Statistics over the labelled ROIs of patients who were not trained on; None without any."""
    table = scored.table
    if "label" not in table:
        return None
    new = (~table["trained_on"] & table["label"].notna()).to_numpy()
    positive = table["label"][new].to_numpy(bool)
    if len(set(positive)) < 2:
        return None
    clusters, names = pd.factorize(patient_groups(scored.rois)[new])
    seeds, values = np.zeros(1, int), table["score"].to_numpy()[None, new]
    cases = [HeldOut("", np.flatnonzero(new), positive, clusters, seeds, values, threshold)]
    results = {name: estimate(cases, statistic) for name, statistic in _STATISTICS.items()}
    statistics = {name: (result.value, *result.interval()) for name, result in results.items()}
    return {"rois": len(positive), "patients": len(names), "statistics": statistics}


def _labels(rois: OpenSets) -> list[int | None]:
    """An empty cell is an ROI with no label."""
    cells = rois.table["label"].astype(str)
    for roi, cell in zip(rois.table["roi"], cells, strict=True):
        if cell and parse_label(cell) is None:
            raise UserError(f"{rois.source}, ROI {roi!r}: {cell!r} is not a label. {LABEL_HELP}")
    return [parse_label(cell) for cell in cells]
