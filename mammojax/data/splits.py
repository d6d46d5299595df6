"""Folds that keep every patient, and every picture, on one side.

Patients are dealt by a hash and plain arithmetic, not by a library's shuffle, so the same data and
seed give the same folds in every release and a stored workdir can always be resumed.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from mammojax.data.labels import CLASS_NAMES
from mammojax.data.rois import Rois
from mammojax.data.tables import column_name
from mammojax.errors import UserError, unknown
from mammojax.randomness import uniform_per_name
from mammojax.storage import digest
from mammojax.terminal import say

SPLIT_KINDS = ("cv", "holdout", "train_cv", "column")
_SIDES = {
    **dict.fromkeys(("train", "training", "val", "valid", "validation"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    train: np.ndarray  # Sorted row indices into `Rois.table`.
    test: np.ndarray


def make_folds(rois: Rois, split: ConfigDict) -> list[Fold]:
    """The folds that a config's `split` section asks for, each with both classes on both sides."""
    rows = np.arange(len(rois))
    if split.kind == "train_cv":
        rows = rows[_holdout_sides(rois, split.kind) == "train"]
    if split.kind in ("cv", "train_cv"):
        parts = _cross_validation(rois, rows, split.folds, split.seed)
        held_out = {str(part): parts == part for part in range(split.folds)}
    elif split.kind == "holdout":
        held_out = {"0": _holdout_sides(rois, split.kind) == "test"}
    elif split.kind == "column":
        parts = _own_folds(rois, column_name(split.column))
        held_out = {name: parts == name for name in sorted(set(parts), key=_natural_order)}
    else:
        raise unknown("split.kind", split.kind, SPLIT_KINDS)
    folds = [Fold(name, rows[~x], rows[x]) for name, x in held_out.items()]
    for fold in folds:
        _require_both_classes(rois, fold)
    _report_repeats(rois)
    return folds


def set_aside_validation(
    rois: Rois, fold: Fold, share: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Divides a fold's training rows by patient, with about `share` of each class to validate."""
    if not 0 < share < 1:
        raise UserError(f"split.validation is {share}. Give a share between 0 and 1, such as 0.2.")
    need = f"train.stop=early needs 2 among the training patients of fold {fold.name!r}"
    parts = _deal(rois, fold.train, (1 - share, share), ("validation", seed), need)
    return fold.train[parts == 0], fold.train[parts == 1]


def inner_folds(rois: Rois, fold: Fold, count: int, seed: int) -> list[Fold]:
    """Folds by patient within a fold's training rows. They keep the name of the outer one."""
    need = f"select.folds={count} needs {count} among the training patients of fold {fold.name!r}"
    parts = _deal(rois, fold.train, [1.0] * count, ("inner", seed), need)
    return [Fold(fold.name, fold.train[parts != n], fold.train[parts == n]) for n in range(count)]


def training_subset(rois: Rois, fold: Fold, fraction: float, seed: int) -> Fold:
    """The fold with a share of its benign, malignant and mixed training patients, rounded up.

    A seed lines the patients up once, so its smaller subsets lie within its larger ones.
    """
    if fraction == 1:
        return fold
    groups = _group_names(rois)[fold.train]
    kinds = rois.table["label"].iloc[fold.train].groupby(groups).agg(["min", "max"]).sum(axis=1)
    draws = pd.Series(uniform_per_name(kinds.index, "subset", seed), kinds.index).groupby(kinds)
    kept = draws.rank() <= np.ceil((fraction * draws.transform("size")).round(6))
    return Fold(fold.name, fold.train[kept[groups].to_numpy()], fold.test)


def patient_groups(rois: Rois) -> np.ndarray:
    """Each row's group, counted from 0: one patient, or several who may be the same person.

    Those are patients who share a picture, or whose ids differ only in letter case or spaces.
    """
    return pd.factorize(_group_names(rois), sort=True)[0]


def plain_id(text: str) -> str:
    """Text without what typing varies: case, spaces, invisible marks, and the `.0` of `7.0`."""
    text = re.sub(r"[\s\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", text).casefold())
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def _patients(rois: Rois) -> np.ndarray:
    return np.array([plain_id(patient) for patient in rois.table["patient"].tolist()], object)


def _group_names(rois: Rois) -> np.ndarray:
    """Each row's group, named by its first patient in sorted order."""
    patients = _patients(rois)
    parent = {patient: patient for patient in patients}

    def root(patient: str) -> str:
        while parent[patient] != patient:
            parent[patient] = parent[parent[patient]]
            patient = parent[patient]
        return patient

    owners: dict[str, str] = {}
    for patient, picture in zip(patients, np.asarray(rois.pictures).tolist(), strict=True):
        first, second = sorted((root(patient), root(owners.setdefault(picture, patient))))
        parent[second] = first
    return np.array([root(patient) for patient in patients], object)


def _cross_validation(rois: Rois, rows: np.ndarray, folds: int, seed: int) -> np.ndarray:
    if not 2 <= folds <= max(len(rois.table), 2):
        raise UserError(
            f"split.folds is {folds}. Give at least 2, and no more than the patients of a class."
        )
    need = f"split.folds={folds} needs {folds}"
    return _deal(rois, rows, [1.0] * folds, ("cv", seed), need)


def _deal(
    rois: Rois, rows: np.ndarray, shares: Sequence[float], key: tuple[str, int], need: str
) -> np.ndarray:
    """The part of each of `rows`: whole groups, with each class's ROIs in proportion to `shares`.

    Each group goes to the part that has least of its classes. Groups with both classes go first,
    which gives every part both whenever that is possible; large ones go before small ones, which
    even out the rest.
    """
    group, names = pd.factorize(_group_names(rois)[rows], sort=True)
    counts = np.zeros((len(names), 2), int)
    np.add.at(counts, (group, rois.table["label"].to_numpy()[rows]), 1)
    for name, patients in zip(CLASS_NAMES, (counts > 0).sum(0), strict=True):
        if patients < len(shares):
            raise UserError(
                f"Too few {name} patients in {rois.source}: {need}, and there are {patients} "
                "(patients who share a picture count as one). Add patients, or change that key."
            )
    sizes = counts.tolist()
    order = sorted(
        range(len(names)), key=lambda g: (0 in sizes[g], -sum(sizes[g]), digest(*key, names[g]))
    )
    loads = [[0, 0] for _ in shares]
    parts = np.empty(len(names), int)
    for g in order:
        benign, malignant = sizes[g]
        fullness = [
            ((benign * load[0] + malignant * load[1]) / share, sum(load) / share)
            for load, share in zip(loads, shares, strict=True)
        ]
        parts[g] = part = fullness.index(min(fullness))
        loads[part] = [loads[part][0] + benign, loads[part][1] + malignant]
    return parts[group]


def _cells(rois: Rois, column: str, kind: str) -> list[str]:
    if column not in rois.table:
        raise UserError(
            f"split.kind={kind} needs a {column!r} column in {rois.source}, which has: "
            f"{', '.join(rois.table.columns)}. Add it, or use split.kind=cv."
        )
    cells = rois.table[column].astype(str).tolist()
    if "" in cells:
        roi = rois.table["roi"][cells.index("")]
        raise UserError(f"In {rois.source}, ROI {roi!r} has an empty {column} cell. Fill it in.")
    return cells


def _holdout_sides(rois: Rois, kind: str) -> np.ndarray:
    cells = _cells(rois, "split", kind)
    sides = [_SIDES.get(plain_id(cell).removesuffix(".")) for cell in cells]
    if None in sides:
        row = sides.index(None)
        raise UserError(
            f"In {rois.source}, ROI {rois.table['roi'][row]!r} has the split {cells[row]!r}. "
            "Write train or test, or use split.kind=column for folds of your own."
        )
    if len(set(sides)) < 2:
        raise UserError(
            f"In {rois.source}, every row of the split column is on the {sides[0]} side. "
            "Mark some rows train and others test, or use split.kind=cv."
        )
    if count := sum(plain_id(cell).startswith("val") for cell in cells):
        say(f"The {count:,} ROIs marked for validation join the training side.")
    return _refuse_leaks(rois, np.array(sides, object), "split")


def _own_folds(rois: Rois, column: str) -> np.ndarray:
    cells = _cells(rois, column, "column")
    spelling = {plain_id(cell): cell for cell in sorted(set(cells), reverse=True)}
    if len(spelling) < 2:
        raise UserError(
            f"In {rois.source}, the {column} column has one value. Folds need two or more."
        )
    return _refuse_leaks(rois, np.array([spelling[plain_id(c)] for c in cells], object), column)


def _refuse_leaks(rois: Rois, parts: np.ndarray, column: str) -> np.ndarray:
    for what, keys in (("patient", _patients(rois)), ("picture", np.asarray(rois.pictures))):
        first_row = pd.Series(range(len(keys))).groupby(keys).transform("first").to_numpy()
        leaks = np.flatnonzero(parts != parts[first_row])
        if len(leaks):
            one, other = (
                f"ROI {rois.table['roi'][row]!r} of patient {rois.table['patient'][row]!r} "
                f"in {parts[row]!r}"
                for row in (first_row[leaks[0]], leaks[0])
            )
            raise UserError(
                f"In {rois.source}, the {column} column puts the same {what} on both sides: {one}, "
                f"and {other} ({what}s affected: {len(set(keys[leaks]))}). "
                f"Keep each {what} on one side, or use split.kind=cv."
            )
    return parts


def _require_both_classes(rois: Rois, fold: Fold) -> None:
    labels = rois.table["label"].to_numpy()
    for side, rows in (("held-out", fold.test), ("training", fold.train)):
        for label, name in enumerate(CLASS_NAMES):
            if label not in labels[rows]:
                raise UserError(
                    f"In {rois.source}, the {side} side of fold {fold.name!r} has no {name} "
                    "patient, and an AUC needs both classes. Move rows, or use split.kind=cv."
                )


def _report_repeats(rois: Rois) -> None:
    table = rois.table[["roi", "patient", "label"]].assign(
        picture=rois.pictures, person=_patients(rois)
    )
    repeats = table[table["picture"].duplicated(keep=False)].groupby("picture", sort=False)
    if repeats.ngroups:
        example = " and ".join(map(repr, next(iter(repeats))[1]["roi"][:2]))
        differing = (repeats[["person", "label"]].nunique() > 1).sum()
        say(
            f"Repeated pictures: {repeats.ngroups:,}, such as {example}. "
            f"Under several patients, who stay in one fold: {differing['person']:,}. "
            f"With both labels: {differing['label']:,}."
        )
    spellings = table.drop_duplicates("patient")
    if len(alike := spellings[spellings["person"].duplicated(keep=False)].sort_values("person")):
        example = " and ".join(map(repr, alike["patient"][:2]))
        say(f"Ids that differ only in case or spaces, such as {example}, count as one patient.")


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Sorts `site 2` before `site 10`."""
    pieces = re.split(r"(\d+)", name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name
