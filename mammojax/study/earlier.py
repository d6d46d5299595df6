"""`model.weights=WORKDIR`: a start from an earlier run, which must not have seen a held-out ROI."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mammojax.data.patients import plain_id
from mammojax.data.rois import Rois
from mammojax.data.splits import Fold
from mammojax.errors import UserError
from mammojax.models.network import HEAD
from mammojax.models.stages import stage_of
from mammojax.results import load_results
from mammojax.storage import digest
from mammojax.study.checkpoints import restore_weights
from mammojax.study.stored import stored_trial
from mammojax.training.model import Model, Start, pretrained_paths
from mammojax.training.normalisation import fold_norms


def earlier_run(source: str) -> tuple[Path, str | None] | None:
    """The workdir and trial in `WORKDIR` or `WORKDIR:TRIAL`; None for any other `model.weights`."""
    if source in ("imagenet", "random", ""):
        return None
    parts = source.split(":")  # a path and a trial's name may both hold colons
    for count in range(len(parts), 0, -1):
        if (folder := Path(":".join(parts[:count])).expanduser()).is_dir():
            return folder, ":".join(parts[count:]) or None
    return None


def earlier_start(workdir: Path, trial: str | None, name: str, model: Model) -> Start:
    """The final weights of the trial's first replica. Its head comes along if the stages match."""
    results = load_results(workdir)
    first = min(stored_trial(workdir, results, trial).checkpoints)
    stored = stored_trial(workdir, results, trial, *first)
    if (trained := stored.settings["model.name"]) != name:
        raise UserError(f"{workdir} trained {trained}, not {name}. Set model.name={trained}.")
    weights = stored.frozen() | restore_weights(stored.checkpoints[first])
    weights = fold_norms(weights, stored.model.added_norms)

    shapes = model.outline.weights
    fitting = {p: weights[p] for p in shapes if p in weights and weights[p].shape == shapes[p]}
    if missing := [path for path in pretrained_paths(model) if path not in fitting]:
        raise UserError(
            f"{workdir} has no weights for {missing[0]}. Use its model.tap and model.dense."
        )
    same_stages = [s.name for s in model.stages] == [s.name for s in stored.model.stages]
    if not same_stages or any(stage_of(p) == HEAD and p not in fitting for p in shapes):
        fitting = {path: value for path, value in fitting.items() if stage_of(path) != HEAD}
    return Start(fitting, digest(fitting), stored.seen)


def refuse_seen(start: Start, source: str, rois: Rois, folds: Iterable[Fold]) -> None:
    """By picture, and by patient id too: the same lesion, cut in another way, is a leak as well."""
    if not start.seen:
        return
    rows = np.concatenate([fold.test for fold in folds])
    held_out = rois.table.iloc[rows]
    pictured = np.isin(rois.pictures[rows], start.seen["picture"])
    named = held_out["patient"].map(plain_id).isin(set(map(plain_id, start.seen["patient"])))
    if (leaks := held_out[pictured | named]).empty:
        return
    remedy = "" if pictured.any() else ", or give them other ids if they are other people"
    raise UserError(
        f"model.weights={source} was trained on {leaks['patient'].nunique():,} of the patients "
        f"held out here, such as {leaks['patient'].iloc[0]!r} (ROI {leaks['roi'].iloc[0]!r}). "
        f"Hold out other patients, or drop these from {rois.source}{remedy}."
    )
