"""Draws a replica's batches, on the host."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mammojax.data.views import VIEWS
from mammojax.randomness import generator
from mammojax.training.job import Replica


class Batch(NamedTuple):
    """Which views of which ROIs, as [..., batch]."""

    rois: Any  # rows of the ROI table
    views: Any  # unused under an augmentation
    labels: Any
    real: Any  # 1 for an ROI, 0 for a row that only pads the batch
    targets: Any = None  # the labels as `train.targets` softens them
    covariates: Any = None  # standardised, with a last axis of columns


_TYPES = Batch(np.int32, np.int32, np.int32, np.float32, np.float32, np.float32)


def training_batches(replica: Replica, epoch: int) -> Batch:
    """Each training ROI once, in a drawn view and order, as [step, batch]."""
    draw = generator("batches", replica.seed, replica.fold.name, epoch)
    rois = draw.permutation(replica.fold.train)
    return _batches(replica, rois, draw.integers(VIEWS, size=len(rois)))


def scoring_batches(replica: Replica, rois: np.ndarray, views: int) -> Batch:
    """The first `views` orientations of each ROI, in order."""
    return _batches(replica, np.repeat(rois, views), np.tile(range(views), len(rois)))


def _batches(replica: Replica, rois: np.ndarray, views: np.ndarray) -> Batch:
    # Batches are filled evenly: a last one of two ROIs would give batch normalisation wild
    # statistics, and those two the weight of a whole step.
    size = replica.settings.train.batch_size
    steps = max(1, math.ceil(len(rois) / size))
    counts = len(rois) // steps + (np.arange(steps) < len(rois) % steps)
    real = np.arange(size) < counts[:, None]

    def laid_out(values: np.ndarray, dtype: type) -> np.ndarray:
        # Padding repeats an ROI of the same batches, so it never touches a held-out one.
        padded: np.ndarray = np.full(real.shape, values[0] if len(values) else 0, dtype)
        padded[real] = values
        return padded

    rows = laid_out(rois, _TYPES.rois)
    fields = rows, laid_out(views, _TYPES.views), replica.labels[rows], real, replica.targets[rows]
    return Batch(*map(np.asarray, (*fields, replica.covariates(rows)), _TYPES, strict=True))


def empty_batches(shape: tuple[int, ...], covariates: int) -> Batch:
    """Nothing but padding. No covariates are None: an empty array crashes JAX 0.11's compiler."""
    shapes = [shape] * (len(_TYPES) - 1) + [(*shape, covariates)] * bool(covariates)
    return Batch(*map(np.zeros, shapes, _TYPES, strict=False))


def stack_batches(batches: Sequence[Batch], places: int, steps: int = 0) -> Batch:
    """[place, step, batch], with empty steps where a replica has fewer or there is none."""
    steps = max(steps, *(len(batch.real) for batch in batches))
    _, size, columns = batches[0].covariates.shape
    stacked = empty_batches((places, steps, size), columns)
    for place, batch in enumerate(batches):
        for target, field in zip(stacked, batch, strict=True):
            if target is not None:
                target[place, : len(field)] = field
    return stacked
