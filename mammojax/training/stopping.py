"""When a replica stops, and which epochs' weights it ends with. No rule sees a held-out ROI."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mammojax.config.settings import TrainSettings

_MEMORISED = 0.999
_NEAR_CHANCE = 0.65
_SMALL_GAIN = 0.025  # of the distance left to an AUC of 1


class Epoch(NamedTuple):
    loss: float
    train_auc: float
    val_auc: float  # NaN without validation ROIs


def stop_reason(history: Sequence[Epoch], train: TrainSettings) -> str | None:
    """`diverged`, `plateau`, `early`, `limit` or `untrained`; None while training goes on."""
    if not history:
        return None if train.epochs else "untrained"
    if not math.isfinite(history[-1].loss):
        return "diverged"
    if train.stop == "plateau" and on_plateau([each.train_auc for each in history], train.patience):
        return "plateau"
    if train.stop == "early" and len(history) - best_epoch(history, train) >= train.patience:
        return "early"
    return "limit" if len(history) >= train.epochs else None


def best_epoch(history: Sequence[Epoch], train: TrainSettings) -> int:
    """The epoch whose weights count, from 1: the last, or that of the best validation AUC."""
    aucs = np.array([each.val_auc for each in history]) if train.stop == "early" else None
    return len(history) if aucs is None or np.isnan(aucs).all() else int(np.nanargmax(aucs)) + 1


def latest_share(history: Sequence[Epoch], train: TrainSettings) -> float:
    """The share of the latest epoch's weights in the final ones. The rest is what those were."""
    if train.average_from:
        return 1 / max(len(history) - train.average_from + 1, 1)
    return float(best_epoch(history, train) == len(history))


def on_plateau(aucs: Sequence[float], patience: int) -> bool:
    """Whether the training AUC has reached 1, or has clearly stopped rising well above chance.

    Learning slows as it goes on, so the window grows with the run. A network may linger near
    chance for long before it memorises, and is never stopped there.
    """
    if len(aucs) >= 3 and all(value >= _MEMORISED for value in aucs[-3:]):
        return True
    window = max(patience, len(aucs) // 4, 2)
    if len(aucs) < 2 * window:
        return False
    recent = np.array(aucs[-2 * window :])
    before, now = recent.reshape(2, window).mean(axis=1)
    error = np.diff(recent).std() / math.sqrt(window)  # of `now - before`, from the epochs' noise
    return bool(now > _NEAR_CHANCE and abs(now - before) + 2 * error < _SMALL_GAIN * (1 - now))
