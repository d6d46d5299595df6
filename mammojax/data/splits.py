"""Folds that keep every patient, and every picture, on one side.

Patients are dealt by a hash and plain arithmetic, not by a library's shuffle, so the same data and
seed give the same folds in every release and a stored workdir can always be resumed.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mammojax.config.settings import Settings, SplitSettings
from mammojax.data.labels import CLASS_NAMES
from mammojax.data.patients import group_names, plain_id, refuse_leaks
from mammojax.data.rois import Rois
from mammojax.data.tables import column_name
from mammojax.errors import UserError
from mammojax.randomness import uniform_per_name
from mammojax.storage import digest
from mammojax.terminal import say

_SIDES = {
    **dict.fromkeys(("train", "training", "val", "valid", "validation"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    train: np.ndarray  # Sorted row indices into `Rois.table`.
    test: np.ndarray


def make_folds(rois: Rois, split: SplitSettings) -> list[Fold]:
    """The folds that a config's `split` section asks for, each with both classes on both sides.

    Under `halves`, each seed has folds of its own, and these are the first's.
    """
    if split.kind == "halves":
        return next(halves(rois, split, [0]))
    rows = np.arange(len(rois))
    if split.kind == "train_cv":
        rows = rows[_holdout_sides(rois, split.kind) == "train"]
    if split.kind in ("cv", "train_cv"):
        need = f"split.folds={split.folds} needs {split.folds}"
        parts = _deal(rois, rows, [1.0] * split.folds, ("cv", split.seed), need)
        held_out = {str(part): parts == part for part in range(split.folds)}
    elif split.kind == "holdout":
        held_out = {"0": _holdout_sides(rois, split.kind) == "test"}
    else:
        parts = _own_folds(rois, column_name(split.column))
        held_out = {name: parts == name for name in sorted(set(parts), key=_natural_order)}
    folds = [Fold(name, rows[~x], rows[x]) for name, x in held_out.items()]
    for fold in folds:
        _require_both_classes(rois, fold)
    return folds


def halves(rois: Rois, split: SplitSettings, seeds: Iterable[int]) -> Iterator[list[Fold]]:
    """For each seed, two folds that halve the patients anew. Each trains on what the other leaves.

    So any number of seeds trains on each patient exactly as often as not. Chance alone decides
    among patients of one kind: `_deal` goes by size too, and would always part the two largest.
    """
    rows = np.arange(len(rois))
    group, names, counts = _count_groups(rois, rows, 2, "split.kind=halves needs 2")
    # Mixed patients stand between the others, so those with a class are neighbours and alternate.
    kinds = np.sign(counts) @ (-1, 1)
    for seed in seeds:
        order = np.lexsort((uniform_per_name(names, "halves", split.seed, seed), kinds))
        parts = np.argsort(order)[group] % 2
        yield [Fold(str(part), rows[parts != part], rows[parts == part]) for part in (0, 1)]


def with_validation(
    rois: Rois, folds: Sequence[Fold], settings: Settings, seed: int = 0
) -> list[tuple[Fold, np.ndarray]]:
    """Each fold without its validation rows, and those rows. Only early stopping needs any."""
    if settings.train.stop != "early":
        return [(fold, np.zeros(0, int)) for fold in folds]
    split = settings.split
    parts = [set_aside_validation(rois, f, split.validation, split.seed + seed) for f in folds]
    return [(replace(f, train=part[0]), part[1]) for f, part in zip(folds, parts, strict=True)]


def set_aside_validation(
    rois: Rois, fold: Fold, share: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Divides a fold's training rows by patient, with about `share` of each class to validate."""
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
    groups = group_names(rois)[fold.train]
    kinds = rois.table["label"].iloc[fold.train].groupby(groups).agg(["min", "max"]).sum(axis=1)
    draws = pd.Series(uniform_per_name(kinds.index, "subset", seed), kinds.index).groupby(kinds)
    kept = draws.rank() <= np.ceil((fraction * draws.transform("size")).round(6))
    return Fold(fold.name, fold.train[kept[groups].to_numpy()], fold.test)


def _deal(
    rois: Rois, rows: np.ndarray, shares: Sequence[float], key: tuple[str, int], need: str
) -> np.ndarray:
    """The part of each of `rows`: whole groups, with each class's ROIs in proportion to `shares`.

    Each group goes to the part that has least of its classes. Groups with both classes go first,
    which gives every part both whenever that is possible; large ones go before small ones, which
    even out the rest.
    """
    group, names, counts = _count_groups(rois, rows, len(shares), need)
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


def _count_groups(
    rois: Rois, rows: np.ndarray, parts: int, need: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group, the groups' names, and their ROIs as [group, class]."""
    group, names = pd.factorize(group_names(rois)[rows], sort=True)
    counts = np.zeros((len(names), 2), int)
    np.add.at(counts, (group, rois.table["label"].to_numpy()[rows]), 1)
    for name, patients in zip(CLASS_NAMES, (counts > 0).sum(0), strict=True):
        if patients < parts:
            raise UserError(
                f"Too few {name} patients in {rois.source}: {need}, and there are {patients} "
                "(patients who share a picture count as one). Add patients, or change that key."
            )
    return group, names, counts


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
    return refuse_leaks(rois, np.array(sides, object), "split")


def _own_folds(rois: Rois, column: str) -> np.ndarray:
    cells = _cells(rois, column, "column")
    spelling = {plain_id(cell): cell for cell in sorted(set(cells), reverse=True)}
    if len(spelling) < 2:
        raise UserError(
            f"In {rois.source}, the {column} column has one value. Folds need two or more."
        )
    return refuse_leaks(rois, np.array([spelling[plain_id(c)] for c in cells], object), column)


def _require_both_classes(rois: Rois, fold: Fold) -> None:
    labels = rois.table["label"].to_numpy()
    for side, rows in (("held-out", fold.test), ("training", fold.train)):
        for label, name in enumerate(CLASS_NAMES):
            if label not in labels[rows]:
                raise UserError(
                    f"In {rois.source}, the {side} side of fold {fold.name!r} has no {name} "
                    "patient, and an AUC needs both classes. Move rows, or use split.kind=cv."
                )


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Sorts `site 2` before `site 10`."""
    pieces = re.split(r"(\d+)", name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name
