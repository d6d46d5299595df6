"""Scores ROIs on disk, and validates the scores where there are labels."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mammojax.analysis import metrics
from mammojax.analysis.intervals import HeldOut, estimate
from mammojax.data.labels import LABEL_HELP, parse_label
from mammojax.data.rois import Rois, read_rois
from mammojax.errors import UserError
from mammojax.figures.pictures import roi_png
from mammojax.inference.ensemble import Ensemble
from mammojax.storage import atomic, digest, safe_name

_ENDING = ".grad-cam.png"
_STATISTICS = {
    "AUC": metrics.auc_terms,
    "Accuracy": metrics.accuracy_terms,
    "Sensitivity": metrics.sensitivity_terms,
    "Specificity": metrics.specificity_terms,
}


def score_rois(
    ensemble: Ensemble, path: str | Path, saliency: str | Path | None = None, stage: str = ""
) -> pd.DataFrame:
    """`roi, score, trained_on` for a manifest, folder or image, with its `patient` and `label`.

    Grad-CAM pictures of `stage` go into the folder `saliency`, and their names into that column.
    """
    if saliency is not None:
        stages, folder = ensemble.saliency_stages(stage), _picture_folder(saliency)
    forms = [(member.model.size, member.intensity) for member in ensemble.members]
    read = {form: read_rois(Path(path), *form, labelled=False) for form in set(forms)}
    rois, inputs = read[forms[0]], [read[form].pixels for form in forms]
    _check_preparation(ensemble, rois)
    known = rois.table[rois.table.columns.intersection(["patient", "label"])]
    if "label" in known:
        known = known.assign(label=pd.array(_labels(rois), "Int64"))
    scores = {
        "roi": rois.table["roi"],
        "score": ensemble.score_inputs(inputs),
        "trained_on": [picture in ensemble.trained_on for picture in rois.pictures],
    }
    table = pd.DataFrame(scores).join(known)
    if saliency is None:
        return table
    # The hash tells apart ids that are the same once they are safe as file names.
    names = [f"{safe_name(roi)}-{digest(roi)[:8]}{_ENDING}" for roi in table["roi"]]
    maps = ensemble.heat_maps(inputs, table["score"].to_numpy(), stages)
    for name, pixels, heat in zip(names, rois.pixels, maps, strict=True):
        with atomic(folder / name) as partial:
            partial.write_bytes(roi_png(pixels, heat))
    return table.assign(saliency=names)


def _picture_folder(path: str | Path) -> Path:
    """A folder of its own, or the pictures would be read as ROIs the next time."""
    folder = Path(path).expanduser()
    others = (file for file in folder.glob("[!.]*") if not file.name.endswith(_ENDING))
    if folder.is_file() or any(others):
        raise UserError(f"{folder} holds other files. Give a new folder for the Grad-CAM pictures.")
    return folder


def validate(scores: pd.DataFrame) -> dict[str, Any] | None:
    """Statistics over the labelled ROIs of patients who were not trained on; None without any."""
    if "label" not in scores:
        return None
    named = scores.get("patient", scores["roi"])
    patient = named.where(named != "", scores["roi"])
    new = ~scores["trained_on"].groupby(patient).transform("any") & scores["label"].notna()
    positive = scores["label"][new].to_numpy(bool)
    if len(set(positive)) < 2:
        return None
    clusters, names = pd.factorize(patient[new])
    values = scores["score"][new].to_numpy()[None]
    cases = [HeldOut("", np.flatnonzero(new), positive, clusters, np.zeros(1, int), values)]
    results = {name: estimate(cases, statistic) for name, statistic in _STATISTICS.items()}
    statistics = {name: (result.value, *result.interval()) for name, result in results.items()}
    return {"rois": len(positive), "patients": len(names), "statistics": statistics}


def _labels(rois: Rois) -> list[int | None]:
    """An empty cell is an ROI with no label."""
    cells = rois.table["label"].astype(str)
    for roi, cell in zip(rois.table["roi"], cells, strict=True):
        if cell and parse_label(cell) is None:
            raise UserError(f"{rois.source}, ROI {roi!r}: {cell!r} is not a label. {LABEL_HELP}")
    return [parse_label(cell) for cell in cells]


def _check_preparation(ensemble: Ensemble, rois: Rois) -> None:
    if not (ensemble.data["preparation"] and rois.preparation):
        return
    trained, given = ensemble.data["preparation"]["settings"], rois.preparation["settings"]
    if differing := [key for key in trained if trained[key] != given.get(key)]:
        wanted = ", ".join(f"{key}={trained[key]}" for key in differing)
        raise UserError(
            f"{rois.source} was not prepared as the training data were. Prepare it with {wanted}."
        )
