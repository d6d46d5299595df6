"""The numbers that sum up one trial in `summary.json`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mammojax.analysis import metrics
from mammojax.analysis.calibration import calibration_measures
from mammojax.analysis.decisions import decision_measures
from mammojax.analysis.intervals import HeldOut, estimate
from mammojax.analysis.options import Metric
from mammojax.analysis.trials import TrialResult
from mammojax.errors import UserError


def measures(trial: TrialResult, own: Mapping[str, Metric]) -> dict[str, Any]:
    """One trial's results, with NaN where one is undefined. `own` are the user's metrics."""
    aucs, thresholds = trial.replica_aucs, {fold.name: fold.threshold for fold in trial.folds}
    at_90 = estimate(trial.folds, partial(metrics.specificity_at, sensitivity=0.9))
    entry = {
        "auc_mean": trial.auc.value,
        # Halves are drawn anew for each seed, so every replica is a fold of its own.
        "auc_std": (aucs.stack() if trial.halved else aucs.mean()).std(),
        "auc_ci": trial.auc.interval(),
        # A seed that lacks a fold would differ from the others by that fold's difficulty.
        "auc_seed_std": aucs.dropna().mean(axis="columns").std(),
        "single_model": trial.single_model,
        "threshold": trial.threshold,
        "threshold_origin": " or ".join(dict.fromkeys(trial.threshold_origins)),
        **({"fold_thresholds": thresholds} if len(set(thresholds.values())) > 1 else {}),
        **decision_measures(trial.folds),
        "specificity_at_90_sensitivity": at_90.value,
        "specificity_at_90_sensitivity_ci": at_90.interval(),
        **calibration_measures(trial.folds),
        "train_auc": trial.replicas["train_auc"].mean(),
        "validation_auc": trial.validation_aucs.mean(),
        "folds": aucs.shape[1],
        "replicas": len(trial.replicas),
        "diverged": trial.diverged,
    }
    values = {n: metrics.replica_mean(trial.folds, partial(_own, n, m)) for n, m in own.items()}
    return entry | ({"metrics": values} if own else {})


def _own(name: str, metric: Metric, fold: HeldOut) -> np.ndarray:
    values = [np.asarray(metric(fold.positive.astype(int), s.copy())) for s in fold.scores]
    if any(value.ndim or value.dtype.kind not in "biuf" for value in values):
        raise UserError(f"The metric {name!r} must take labels and scores, and give one number.")
    return np.array(values, float)


def defined(value: Any) -> Any:
    """As plain JSON values. A number that is not finite is None, and so is its interval."""
    if isinstance(value, dict):
        return {name: defined(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(defined, value))
    if value is None or isinstance(value, str):
        return value
    return np.asarray(value).tolist() if np.isfinite(value).all() else None
