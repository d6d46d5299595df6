"""Radiologists' ratings, and a model beside them on the ROIs that they rated."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mammojax.analysis import metrics
from mammojax.analysis.intervals import Estimate, HeldOut, estimate
from mammojax.analysis.options import Options
from mammojax.analysis.subgroups import NO_VALUE, among, find_column, manifest_columns
from mammojax.auc import share_below
from mammojax.data.cells import parse_number
from mammojax.data.labels import parse_label
from mammojax.errors import UserError

_BI_RADS = re.compile(r"(?:acr)?(?:birads|br)?(?:category|cat\.?)?([0-6]|vi?|iv|i{1,3})([abc]?)\.?")
_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5", "vi": "6"}
_WITHIN_4 = {"a": 4.1, "": 4.2, "b": 4.2, "c": 4.3}  # A plain 4 ranks with 4b.
BIOPSY = 4  # The BI-RADS category from which a biopsy is advised.


@dataclass(frozen=True, eq=False)
class Ratings:
    column: str
    title: str  # The column's name, safe to print.
    values: np.ndarray  # [row] higher is more suspicious, and NaN is no rating
    scale: str  # How the cells were read.
    call: float | None  # The rating from which the reader calls a mass malignant, if there is one.


def read_ratings(data: pd.DataFrame, name: str) -> Ratings:
    """The column `name` as a yes or no, as BI-RADS categories, or else as any score.

    >>> table = pd.DataFrame({"roi": list("abcd"), "birads": ["3", "4a", "BI-RADS 5", "0"]})
    >>> read_ratings(table, "birads").values
    array([3. , 4.1, 5. , nan])
    """
    column = find_column(data, name)
    if not (title := manifest_columns(data).get(column)):
        raise UserError(f"The column {column!r} holds no ratings. Name a radiologist's column.")
    cells = data[column].fillna("").astype(str)
    texts = [text for text in cells.unique() if text.strip().casefold() not in NO_VALUE]
    if not texts:
        raise UserError(f"The reader's column {column!r} is empty. Fill it in, or name another.")
    scales = (
        (parse_label, "a call of benign or malignant", 1),
        (_category, "BI-RADS categories, with 0 as no rating", BIOPSY),
        (parse_number, "a score", None),
    )
    unread = []
    for read, scale, call in scales:
        values = {text: read(text) for text in texts}
        if None not in values.values():
            return Ratings(column, title, cells.map(values).to_numpy(float), scale, call)
        unread.append(cells.isin([text for text in texts if values[text] is None]))
    row = min(unread, key=pd.Series.sum).idxmax()  # the first that the likeliest scale cannot read
    raise UserError(
        f"The reader's column {column!r} has {cells[row]!r} for ROI {data['roi'][row]!r}. Write "
        "BI-RADS categories (3, 4a, BI-RADS 5) or numbers throughout. Leave unrated cells empty."
    )


def check_columns(data: pd.DataFrame, options: Options) -> None:
    """Refuses the columns that a report could not use, before any long work."""
    for name in options.readers:
        read_ratings(data, name)
    for name in options.show:
        find_column(data, name)


def _category(text: str) -> float | None:
    text = re.sub(r"[\s_:®()\u2010-\u2015-]", "", unicodedata.normalize("NFKC", text).casefold())
    if not (match := _BI_RADS.fullmatch(re.sub(r"(?<=\d)[.,]0+$", "", text))):
        return None
    category, part = int(_ROMAN.get(match[1], match[1])), match[2]
    if category == 4:
        return _WITHIN_4[part]
    return None if part else category or np.nan


@dataclass(frozen=True, eq=False)
class Reading:
    """A model and a reader on the same cases: each is a list of the same folds."""

    ratings: Ratings
    model: list[HeldOut]
    reader: list[HeldOut]
    combined: list[HeldOut]

    @cached_property
    def aucs(self) -> dict[str, Estimate]:
        """Of the `model`, the `reader` and the two `combined`."""
        aucs = {
            n: estimate(getattr(self, n), metrics.auc_terms)
            for n in ("model", "reader", "combined")
        }
        return aucs | {"reader": aucs["reader"].untrained()}

    @cached_property
    def measures(self) -> dict[str, Any]:
        """The keys of an entry of `readers` in `summary.json`. A difference is minus the reader."""
        model, reader, combined = self.aucs.values()
        specificity = estimate(self.reader, metrics.specificity_terms)
        matched = self._specificity_at_the_readers_sensitivity()
        shares = {
            "auc": reader,
            "model_auc": model,
            "combined_auc": combined,
            "sensitivity": estimate(self.reader, metrics.sensitivity_terms).untrained(),
            "specificity": specificity.untrained(),
            "model_specificity": matched,
        }
        differences = {
            "difference": model - reader,
            "combined_difference": combined - reader,
            "specificity_difference": matched - specificity,
        }
        entry: dict[str, Any] = {"rois": sum(len(fold.rows) for fold in self.model)}
        for name, share in shares.items():
            entry |= {name: share.value, f"{name}_ci": share.interval()}
        for name, each in differences.items():
            entry |= {name: each.value, f"{name}_ci": each.symmetric_interval()}
        return entry | {"p": differences["difference"].p_value()}

    def _specificity_at_the_readers_sensitivity(self) -> Estimate:
        def statistic(fold: HeldOut) -> tuple[np.ndarray, np.ndarray]:
            call = self.reader[0].threshold
            reader = replace(fold.scored_by(self.ratings.values), threshold=call)
            sensitivity, errors = metrics.sensitivity_terms(reader)
            return metrics.specificity_at(fold, sensitivity[0], errors)

        return estimate(self.model, statistic)


def compare_with_reader(folds: Sequence[HeldOut], ratings: Ratings, sensitivity: float) -> Reading:
    """A reader whose scale has no call of its own is read where it reaches `sensitivity`."""
    model = among(folds, ~np.isnan(ratings.values))
    reader = [fold.scored_by(ratings.values) for fold in model]
    call = ratings.call
    if call is None and reader:
        malignant = np.concatenate([fold.scores[0, fold.positive] for fold in reader])
        call = float(metrics.threshold_for(sensitivity, malignant))
    reader = [replace(fold, threshold=np.nan if call is None else call) for fold in reader]
    # The mean of two percentiles needs no fitting, so no label has a say in it.
    combined = [
        replace(one, scores=(_percentiles(one) + _percentiles(other)) / 2)
        for one, other in zip(model, reader, strict=True)
    ]
    return Reading(ratings, model, reader, combined)


def _percentiles(fold: HeldOut) -> np.ndarray:
    """Of each score among those of its own replica."""
    ranks = np.empty(fold.scores.shape)
    for part in [np.ones(ranks.shape, bool)] if fold.parts is None else list(fold.parts):
        for row, scores, own in zip(ranks, fold.scores, part, strict=True):
            row[own] = share_below(scores[own], scores[own])
    return ranks
