"""What the mean grey value and each manifest column score by themselves.

If the scanner alone scores as well as the model, the model may only recognise the scanner.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mammojax.analysis.intervals import HeldOut
from mammojax.analysis.subgroups import MEAN_GREY, manifest_columns, measurements, patient_parts
from mammojax.auc import auc

GREY_TITLE = "Mean grey value"


class Shortcut(NamedTuple):
    column: str
    title: str  # Safe to print.
    auc: float
    how: str


def shortcuts(data: pd.DataFrame, folds: Sequence[HeldOut]) -> list[Shortcut]:
    """On the cases of `folds`, and averaged over them as a model's AUC is. The highest first."""
    positive, parts = data["label"].to_numpy(bool), [fold.rows for fold in folds]
    columns = ({MEAN_GREY: GREY_TITLE} if MEAN_GREY in data else {}) | manifest_columns(data)
    splits, found = list(_splits(data, parts)), []
    for column, title in columns.items():
        cells = data[column].fillna("").astype(str)
        if cells.iloc[np.concatenate(parts)].nunique() < 2:
            continue
        if (numbers := measurements(cells)) is not None:
            values = numbers.fillna(numbers.median()).to_numpy()
            area = _mean([auc(positive[rows], values[rows]) for rows in parts])
            how = f"{'Higher' if area >= 0.5 else 'Lower'} values as malignant"
            found.append(Shortcut(column, title, max(area, 1 - area), how))
        elif data["group"].groupby(cells).nunique().max() > 1:  # or else it is an id
            area = _mean([_category_auc(pd.factorize(cells)[0], positive, *s) for s in splits])
            how = "Each value's malignant share among other patients"
            found.append(Shortcut(column, title, area, how))
    return sorted((each for each in found if not np.isnan(each.auc)), key=lambda each: -each.auc)


def _splits(data: pd.DataFrame, parts: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows to learn from and to score: the run's own folds, or five within a single one."""
    rows = np.concatenate(parts)
    if len(parts) == 1:
        dealt = patient_parts(data.iloc[rows])
        parts = [rows[dealt == part] for part in np.unique(dealt)]
    return ((np.setdiff1d(rows, part), part) for part in parts)


def _category_auc(
    codes: np.ndarray, positive: np.ndarray, known: np.ndarray, scored: np.ndarray
) -> np.ndarray:
    cases, malignant = (
        np.bincount(codes[known], weights, codes.max() + 1) for weights in (None, positive[known])
    )
    # One case at the overall share keeps a rare or new value near it.
    shares = (malignant + malignant.sum() / np.maximum(cases.sum(), 1)) / (cases + 1)
    return auc(positive[scored], shares[codes[scored]])


def _mean(areas: list[np.ndarray]) -> float:
    return float(pd.Series(areas, dtype=float).mean())
