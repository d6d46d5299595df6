"""How well one fold's held-out scores tell the classes apart, for each seed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mammojax.analysis.intervals import HeldOut, estimate, mean_and_errors
from mammojax.auc import share_below


def auc_terms(fold: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    """The AUC from DeLong's placements: the share of the other class in order with a case."""
    positive = fold.positive
    if positive.all() or not positive.any():
        return _undefined(fold)
    placements = np.empty(fold.scores.shape)
    for row, scores in zip(placements, fold.scores, strict=True):
        row[positive] = share_below(scores[positive], scores[~positive])
        row[~positive] = 1 - share_below(scores[~positive], scores[positive])
    area, malignant_errors = mean_and_errors(placements, positive, fold.patients)
    _, benign_errors = mean_and_errors(placements, ~positive, fold.patients)
    return area, malignant_errors + benign_errors


def _undefined(fold: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    return np.full(len(fold.seeds), np.nan), np.zeros(fold.scores.shape)


def accuracy_terms(fold: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    return mean_and_errors(fold.calls == fold.positive, np.ones_like(fold.positive), fold.patients)


def sensitivity_terms(fold: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    return mean_and_errors(fold.calls, fold.positive, fold.patients)


def specificity_terms(fold: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    return mean_and_errors(~fold.calls, ~fold.positive, fold.patients)


def threshold_for(sensitivity: float, malignant: np.ndarray) -> np.ndarray:
    """The highest threshold that finds that share of the scores `malignant` [..., case]."""
    found = max(1, int(np.ceil(round(sensitivity * malignant.shape[-1], 6))))
    return np.sort(malignant)[..., -found]


def specificity_at(
    fold: HeldOut, sensitivity: float, its_errors: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The best specificity among the ROC curve's points that reach `sensitivity`.

    The malignant cases err in placing the threshold, and the curve's slope turns that into
    specificity. `its_errors` are those of a sensitivity that was measured on the same cases.
    """
    positive, patients = fold.positive, fold.patients
    if positive.all() or not positive.any():
        return _undefined(fold)

    def calls(level: float) -> np.ndarray:
        return fold.scores >= threshold_for(level, fold.scores[:, positive])[:, None]

    # The slope is taken over the 95% interval of the sensitivity, as Woodruff does for quantiles.
    count = len(np.unique(patients[positive]))
    reach = max(2 * np.sqrt(sensitivity * (1 - sensitivity) / count), 1 / count)
    low, high = max(sensitivity - reach, 0), min(sensitivity + reach, 1)
    slope = (calls(high) & ~calls(low))[:, ~positive].mean(axis=1) / (high - low)
    called = calls(sensitivity)
    specificity, errors = mean_and_errors(~called, ~positive, patients)
    _, placing = mean_and_errors(called, positive, patients)
    return specificity, errors + slope[:, None] * (placing - its_errors)


def roc_curve(folds: Sequence[HeldOut], points: int = 201) -> tuple[np.ndarray, np.ndarray]:
    """The replicas' ROC curves, averaged at each false-positive rate. NaN if there is none."""
    grid, curves = np.linspace(0, 1, points), []
    for fold in filter(HeldOut.patients_in_rarer_class, _by_replica(folds)):
        for scores in fold.scores:
            thresholds = np.append(np.inf, np.unique(scores)[::-1])
            classes = np.sort(scores[~fold.positive]), np.sort(scores[fold.positive])
            false_alarms, hits = (1 - each.searchsorted(thresholds) / len(each) for each in classes)
            curves.append(np.interp(grid + 1e-12, false_alarms, hits))  # the top of a step
    mean = np.mean(curves, axis=0) if curves else np.full(points, np.nan)
    return np.append(0, grid), np.append(0, mean)


def roc_band(folds: Sequence[HeldOut], false_alarms: np.ndarray) -> np.ndarray:
    """The 95% interval of the sensitivity at each false-positive rate: [2, rate]."""
    mirrored = [replace(f, positive=~f.positive, scores=-f.scores) for f in folds]
    points = (estimate(mirrored, partial(specificity_at, sensitivity=1 - x)) for x in false_alarms)
    return np.transpose([point.interval() for point in points])


def _by_replica(folds: Sequence[HeldOut]) -> list[HeldOut]:
    return [piece for fold in folds for piece in fold.by_replica()]


def replica_mean(folds: Sequence[HeldOut], measure: Callable[[HeldOut], np.ndarray]) -> float:
    """The mean of `measure` over the replicas in which it is defined, or NaN."""
    values = np.concatenate([[], *map(measure, _by_replica(folds))])
    return np.nan if np.isnan(values).all() else float(np.nanmean(values))
