"""`train.targets`: what other columns say about malignancy, as a softer label to learn.

A radiologist's descriptors tell a clear cancer from one that looked benign. A linear model of them,
fitted on a replica's training rows, gives each of those rows a probability, and the network learns
the mean of that and the label (generalised distillation, Lopez-Paz et al. 2016).
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mammojax.data.cells import MISSING
from mammojax.data.tables import column_name
from mammojax.errors import unknown

SHARE = 0.5  # of the columns in the target; the rest is the label
_FEWEST_ROWS = 5  # a rarer word could only stand for its own rows' labels
_MOST_WORDS = 50  # of one column
_PENALTY = 10.0  # as so many rows that say nothing
# The name in `train.targets` for all BI-RADS descriptors of a manifest, as collections call them.
DESCRIPTORS = "descriptors"
_DESCRIPTORS = (
    *("assessment", "birads", "bi_rads", "finding_birads"),
    *("margins", "margin", "mass_margins", "mass_margin", "shape", "mass_shape"),
)


def target_columns(table: pd.DataFrame, wanted: Sequence[str]) -> tuple[str, ...]:
    """`train.targets`, with `descriptors` replaced by those that the table has, if any."""

    def meant(name: str) -> list[str]:
        special = column_name(name) == DESCRIPTORS and DESCRIPTORS not in table
        return [each for each in _DESCRIPTORS if each in table] if special else [name]

    return tuple(column for name in wanted for column in meant(name))


def target_cells(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """The columns in lower case, with every way of writing a missing cell as empty."""
    others = table.columns.drop(["roi", "patient", "label", "image"], errors="ignore")
    for column in columns:
        if column_name(column) not in others:
            raise unknown("column in train.targets", column, others)
    cells = table[sorted(set(map(column_name, columns)))].astype(str)
    cells = cells.apply(lambda column: column.str.strip().str.lower())
    return cells.where(~cells.isin(MISSING), "")


def soft_labels(cells: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """For training rows alone: [row]. One whose cells are all missing keeps its label."""
    codes = np.hstack([np.zeros((len(cells), 0)), *(_codes(cells[name]) for name in cells)])
    known = (cells != "").any(axis="columns").to_numpy()
    if not known.any() or not codes.size:
        return labels.astype(np.float32)
    base = labels[known].mean()
    gram = codes.T @ codes + _PENALTY * np.eye(codes.shape[1])
    said = (base + codes @ np.linalg.solve(gram, codes.T @ (labels - base))).clip(0, 1)
    return np.where(known, SHARE * said + (1 - SHARE) * labels, labels).astype(np.float32)


def _codes(cells: pd.Series) -> np.ndarray:
    """[row, code], centred among the rows that have a value, and 0 in the others."""
    known = (cells != "").to_numpy()
    numbers = pd.to_numeric(cells, errors="coerce").replace([np.inf, -np.inf], np.nan)
    if numbers.nunique() > 12:  # a measurement, by its rank; fewer numbers are categories
        return (numbers.rank(pct=True) - 0.5).fillna(0).to_numpy()[:, None]
    # A cell may list several findings, as in `OBSCURED-SPICULATED`.
    words = cells.map({cell: set(re.split(r"\s*[-,;+/]\s*", cell)) - {""} for cell in set(cells)})
    counts = words.explode().value_counts().sort_index()
    common = counts[counts >= _FEWEST_ROWS].nlargest(_MOST_WORDS).index
    has = np.array([[word in row for word in common] for row in words], float)
    return (has - has[known].mean(axis=0)) * known[:, None] if has.size else has
