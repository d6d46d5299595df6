"""The AUC within subgroups of the manifest, and with the views of a lesion or patient pooled."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from mammojax.analysis.disclosure import FEWEST_PATIENTS, letters, printable, printed_name
from mammojax.analysis.intervals import Estimate, HeldOut, estimate
from mammojax.analysis.metrics import auc_terms
from mammojax.data.census import ADDED_COLUMNS
from mammojax.data.tables import column_name
from mammojax.errors import unknown

MOST_LEVELS = 12
MEAN_GREY = "mean_grey"
NO_VALUE = frozenset(("", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"))
_OWN_COLUMNS = {"roi", "image", "patient", "label", "lesion", "unusual", *ADDED_COLUMNS}
_SIDES = {"left": "l", "right": "r"}


class Subgroups(NamedTuple):
    """One column of the manifest, in a form that is safe to print."""

    title: str
    levels: pd.Series  # Each ROI's category.
    hidden: dict[str, str]  # What the categories stand for that are not printed as typed.


def find_column(data: pd.DataFrame, name: str) -> str:
    """The column that a user means by `name`, in any letter case."""
    if (column := column_name(name)) not in data:
        raise unknown("column", name, manifest_columns(data))
    return column


def manifest_columns(data: pd.DataFrame) -> dict[str, str]:
    """The columns that describe the ROIs, each with its printed name."""
    columns = [str(column) for column in data if column not in _OWN_COLUMNS]
    return {
        name: printed_name(name, f"column {letter}") for name, letter in letters(columns).items()
    }


def subgroups(data: pd.DataFrame, show: Sequence[str] = ()) -> dict[str, Subgroups]:
    """For each column whose values enough patients share. Those of `show` are printed as typed."""
    shown = {find_column(data, name) for name in show}
    found = {
        column: _subgroups(title, data[column], data["group"], column in shown)
        for column, title in manifest_columns(data).items()
    }
    return {column: each for column, each in found.items() if each}


def measurements(cells: pd.Series) -> pd.Series | None:
    """The cells as numbers, if they are a quantity such as age and not a few categories."""
    texts = cells.unique()
    values = pd.to_numeric(pd.Series(texts, texts), errors="coerce")
    numbers = cells.map(values[np.isfinite(values)]).astype(float)
    many = numbers.nunique() > MOST_LEVELS and numbers.count() > 0.9 * (cells != "").sum()
    return numbers if many else None


def _subgroups(title: str, cells: pd.Series, patients: pd.Series, shown: bool) -> Subgroups | None:
    cells = cells.fillna("").astype(str)
    if (numbers := measurements(cells)) is not None:
        small = numbers.abs().max() < 1000  # Larger ones may be years, dates or record numbers.
        cells, order = _quartiles(numbers, 2 if small else 9)
    sizes = patients.groupby(cells).nunique()
    common = sizes[sizes >= FEWEST_PATIENTS].nlargest(MOST_LEVELS).index
    if len(sizes) == 1 or not any(common):
        return None
    if numbers is None:
        order = list(common[np.lexsort((common, pd.to_numeric(common, errors="coerce")))])
    order = [level for level in order if level in common and level]
    safe = printable(order) if numbers is None else small
    names = dict(zip(order, order, strict=True)) if shown or safe else letters(order)
    levels = cells.where(cells.isin(common)).map(names | {"": "(empty)"}).fillna("(other)")
    categories = pd.CategoricalDtype(list(dict.fromkeys([*names.values(), "(empty)", "(other)"])))
    hidden = {name: level for level, name in names.items() if name != level}
    return Subgroups(title, levels.astype(categories).cat.remove_unused_categories(), hidden)


def _quartiles(numbers: pd.Series, digits: int) -> tuple[pd.Series, list[str]]:
    """Cuts at the quartiles. With few `digits`, no edge is one patient's value."""
    edges = sorted({float(f"{edge:.{digits}g}") for edge in numbers.quantile([0.25, 0.5, 0.75])})
    between = [f"{low:.9g} to <{high:.9g}" for low, high in pairwise(edges)]
    names = [f"<{edges[0]:.9g}", *between, f"{edges[-1]:.9g} and above"]
    cells = pd.Series(np.take(names, np.digitize(numbers, edges)), numbers.index)
    return cells.where(numbers.notna(), ""), names


def among(folds: Sequence[HeldOut], members: np.ndarray) -> list[HeldOut]:
    """The folds' cases that are `members`, a mask over data.csv.

    A fold counts if it holds two patients of each class, the fewest that give a variance.
    """
    parts = [fold.where(members[fold.rows]) for fold in folds]
    return [part for part in parts if part.patients_in_rarer_class() > 1]


def subgroup_auc(folds: Sequence[HeldOut], members: np.ndarray) -> tuple[Estimate, int]:
    """The AUC among `members`, and the number of folds behind it."""
    parts = among(folds, members)
    return estimate(parts, auc_terms), len(parts)


def pooling_units(data: pd.DataFrame) -> dict[str, np.ndarray]:
    """Numbers each ROI's lesion, breast and patient, with -1 where the manifest does not say."""
    keys = {"lesion": ["lesion", "side"], "breast": ["side"], "patient": []}
    cells = data[data.columns.intersection(["patient", "lesion", "side"])].fillna("")
    cells = cells.apply(lambda column: column.astype(str).str.casefold().str.replace(" ", ""))
    if "side" in cells:
        cells["side"] = cells["side"].replace(_SIDES)
    units = {}
    for unit, columns in keys.items():
        if not columns or columns[0] in cells:
            # `group` keeps apart two hospitals' patients whose ids merely clash.
            by = [cells[c] for c in ("patient", *columns) if c in cells] + [data["group"]]
            known = ~cells[columns[:1]].isin(NO_VALUE).any(axis="columns")
            units[unit] = np.where(known, cells.groupby(by).ngroup(), -1)
    return units


def pooled(fold: HeldOut, units: np.ndarray) -> HeldOut:
    """One case per known unit, with the mean of its scores. It is malignant if any ROI of it is."""
    fold = fold.where(units[fold.rows] >= 0)
    _, first, unit = np.unique(units[fold.rows], return_index=True, return_inverse=True)
    scores = np.array([np.bincount(unit, row) for row in fold.scores]) / np.bincount(unit)
    return replace(fold.where(first), positive=np.bincount(unit, fold.positive) > 0, scores=scores)


def patient_parts(data: pd.DataFrame, count: int = 5) -> np.ndarray:
    """Deals the rows into parts by patient, with no regard to labels or to the order of rows."""
    first = data["patient"].groupby(data["group"]).transform("min")
    draws = pd.util.hash_array(first.to_numpy(object))
    return np.unique(draws, return_inverse=True)[1] % count
