"""A replica is one trial, fold and seed. This file draws its labels and batches, on the host."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from mammojax.data.corruption import flip_labels
from mammojax.data.rois import Rois
from mammojax.data.splits import Fold
from mammojax.data.views import ORIENTATIONS, VIEWS
from mammojax.randomness import generator


class Batch(NamedTuple):
    """Which views of which ROIs. Every field has the shape [..., batch]."""

    rois: Any  # rows of the ROI table
    views: Any
    angles: Any  # a further rotation, for `augment.online`
    labels: Any
    real: Any  # 1 for an ROI, 0 for a row that only pads the batch


_TYPES = Batch(np.int32, np.int32, np.float32, np.int32, np.float32)


@dataclass(frozen=True, eq=False)
class Replica:
    config: ConfigDict
    fold: Fold  # its `train` holds no validation ROI
    validation: np.ndarray
    seed: int
    labels: np.ndarray  # of all ROIs, as training sees them

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.fold.train) / self.config.train.batch_size)


def make_replica(
    config: ConfigDict, rois: Rois, fold: Fold, validation: np.ndarray, seed: int, inner: bool
) -> Replica:
    """An inner fold holds out training ROIs, so their labels stay as corrupted as the others."""
    truth = rois.table["label"].to_numpy(np.int32)
    names = rois.table["roi"].tolist()
    labels = flip_labels(truth, names, config.corrupt.labels, seed, fold.name).copy()
    if not inner:
        labels[fold.test] = truth[fold.test]
    return Replica(config, fold, validation, seed, labels)


def training_batches(replica: Replica, epoch: int) -> Batch:
    """Each training ROI once, in a drawn view and order, as [step, batch]."""
    draw = generator("batches", replica.seed, replica.fold.name, epoch)
    rois = draw.permutation(replica.fold.train)
    if replica.config.augment.online:
        views = draw.integers(ORIENTATIONS, size=len(rois))
        angles = draw.uniform(-np.pi, np.pi, len(rois))
    else:
        views, angles = draw.integers(VIEWS, size=len(rois)), np.zeros(len(rois))
    return _batches(replica, rois, views, angles)


def scoring_batches(replica: Replica, rois: np.ndarray, views: int) -> Batch:
    """The first `views` orientations of each ROI, in order."""
    repeated = np.repeat(rois, views)
    return _batches(replica, repeated, np.tile(range(views), len(rois)), np.zeros(len(repeated)))


def _batches(replica: Replica, rois: np.ndarray, views: np.ndarray, angles: np.ndarray) -> Batch:
    # Batches are filled evenly: a last one of two ROIs would give batch normalisation wild
    # statistics, and those two the weight of a whole step.
    size = replica.config.train.batch_size
    steps = max(1, math.ceil(len(rois) / size))
    counts = len(rois) // steps + (np.arange(steps) < len(rois) % steps)
    real = np.arange(size) < counts[:, None]

    def laid_out(values: np.ndarray, dtype: type) -> np.ndarray:
        # Padding repeats an ROI of the same batches, so it never touches a held-out one.
        padded: np.ndarray = np.full(real.shape, values[0] if len(values) else 0, dtype)
        padded[real] = values
        return padded

    fields = map(laid_out, (rois, views, angles, replica.labels[rois]), _TYPES)
    return Batch._make([*fields, real.astype(_TYPES.real)])


def empty_batches(shape: tuple[int, ...]) -> Batch:
    """Nothing but padding."""
    return Batch(*(np.zeros(shape, dtype) for dtype in _TYPES))


def stack_batches(batches: Sequence[Batch | None], steps: int = 0) -> Batch:
    """[replica, step, batch], with empty steps for a replica that has fewer or none."""
    present = {index: batch for index, batch in enumerate(batches) if batch is not None}
    first = next(iter(present.values()))
    steps = max(steps, *(len(batch.real) for batch in present.values()))
    stacked = empty_batches((len(batches), steps, first.real.shape[1]))
    for index, batch in present.items():
        for target, field in zip(stacked, batch, strict=True):
            target[index, : len(field)] = field
    return stacked
