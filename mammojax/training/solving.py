"""`train.solve`: a linear head with nothing to tune and nothing left to converge.

It is a penalised logistic regression on standardised features, solved by Newton's method. Folds
within the training patients choose the penalty. It draws the slopes towards 0, or towards those of
the earlier run that `model.weights` names.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from mammojax.auc import auc
from mammojax.data.splits import inner_folds
from mammojax.errors import UserError
from mammojax.models.stages import Weights
from mammojax.training.job import Replica
from mammojax.training.loop import Outcome
from mammojax.training.recipe import LINEAR_HEAD
from mammojax.training.scoring import mean_probability

KERNEL, BIAS = LINEAR_HEAD
# Per training ROI. Standardised features have a variance of 1, so these span none to all but flat.
_RIDGES = 10.0 ** np.arange(-4, 2.1, 0.25)
_TOLERANCE = 1e-9
_FOLDS = (5, 3, 2)  # the most that the patients allow
Rows = Float[np.ndarray, "row feature"]
Features = Float[np.ndarray, "roi view feature"]


def solve(replica: Replica, training: Features, held_out: Features) -> Outcome:
    """The two sets of features differ only where pixels are corrupted."""
    from threadpoolctl import threadpool_limits

    # BLAS's threads spin while they wait for each other: on a busy machine, for 70 times as long.
    with threadpool_limits(1, "blas"):
        return _solve(replica, training, held_out)


def _solve(replica: Replica, training: Features, held_out: Features) -> Outcome:
    rows, labels = replica.fold.train, replica.labels[replica.fold.train]
    trained, tested = (
        _inputs(replica, training, rows),
        _inputs(replica, held_out, replica.scored),
    )
    x, targets = trained.mean(axis=1, dtype=float), replica.targets[rows].astype(float)
    counts = np.bincount(labels, minlength=2).clip(1)
    balanced = replica.settings.train.class_weights
    shares = (len(rows) / (2 * counts))[labels] if balanced else np.ones(len(rows))
    mean, deviation = x.mean(axis=0), x.std(axis=0)
    # A channel that training ROIs hardly use must not be magnified on another hospital's.
    deviation = np.maximum(deviation, 0.1 * np.median(deviation) + 1e-12)
    deviation[training.shape[-1] :] = 1  # the covariates are standardised already
    x = (x - mean) / deviation
    prior = _earlier_line(replica, mean, deviation)
    known = expit(x @ prior[:-1] + prior[-1])
    left = targets - (known - np.average(known, weights=shares))
    penalty = choose_penalty(x, left, shares, _parts(replica))
    line = fit_logistic(x, targets, shares, penalty, prior[:-1])

    slopes, offset = line[:-1] / deviation, line[-1]
    weights: Weights = {
        KERNEL: np.outer(slopes, (0, 1)).astype(np.float32),
        BIAS: np.array([0, offset - mean @ slopes], np.float32),
    }

    def margins(features: np.ndarray) -> np.ndarray:
        return features @ weights[KERNEL][:, 1] + weights[BIAS][1]

    scores = mean_probability(margins(tested).ravel(), tested.shape[1])
    train_auc = float(auc(labels, margins(trained[:, 0])))
    return Outcome([], "solved", 0, weights, train_auc, scores, penalty)


def choose_penalty(x: Rows, targets: np.ndarray, shares: np.ndarray, parts: np.ndarray) -> float:
    """The one under which each of `parts` is best predicted from the others.

    It judges Newton's first step, which is a ridge regression: one eigendecomposition gives that
    for every penalty.
    """
    prevalence = np.average(targets, weights=shares)
    columns = np.c_[x, targets, np.ones(len(x))] * np.sqrt(shares)[:, None]
    members = [parts == part for part in np.unique(parts)]
    if len(members) < 2:
        return float(np.median(_RIDGES) * prevalence * (1 - prevalence))
    moments = [(own := columns[rows]).T @ own for rows in members]
    total, errors = np.sum(moments, axis=0), np.zeros(len(_RIDGES))
    for rows, own in zip(members, moments, strict=True):
        slopes, offsets = _ridge_path(total - own)
        errors += shares[rows] @ np.square(x[rows] @ slopes + offsets - targets[rows, None])
    return float(_RIDGES[np.argmin(errors)] * prevalence * (1 - prevalence))


def fit_logistic(
    x: Rows, targets: np.ndarray, shares: np.ndarray, penalty: float, prior: np.ndarray | float = 0
) -> np.ndarray:
    """The slopes, then the offset, of least mean cross-entropy + penalty |slopes - prior|² / 2."""
    columns, shares = np.c_[x, np.ones(len(x))], shares / shares.sum()
    penalties, line = np.r_[np.full(x.shape[1], penalty), 1e-12], np.zeros(x.shape[1] + 1)
    centre = np.r_[line[:-1] + prior, 0]

    def loss(line: np.ndarray) -> float:
        margins = columns @ line
        fit = shares @ (np.logaddexp(0, margins) - targets * margins)
        return fit + penalties @ (line - centre) ** 2 / 2

    while True:
        p = expit(columns @ line)
        gradient = columns.T @ (shares * (p - targets)) + penalties * (line - centre)
        weighted = columns * np.sqrt(shares * p * (1 - p))[:, None]
        step = np.linalg.solve(weighted.T @ weighted + np.diag(penalties), gradient)
        if not gradient @ step > _TOLERANCE:  # twice what is left to gain
            return line - step
        before = loss(line)
        while loss(line - step) > before:
            step /= 2
        line = line - step


def _ridge_path(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slopes [feature, penalty] and offsets, from the products of features, target and 1."""
    means = moments[-1, :-1] / moments[-1, -1]
    covariance = moments[:-1, :-1] / moments[-1, -1] - np.outer(means, means)
    variances, axes = np.linalg.eigh(covariance[:-1, :-1])
    slopes = axes @ ((axes.T @ covariance[:-1, -1])[:, None] / (variances[:, None] + _RIDGES))
    return slopes, means[-1] - means[:-1] @ slopes


def _earlier_line(replica: Replica, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """An earlier run's head as slopes on the standardised features, and their offset; or zeros."""
    earlier = replica.job.pretrained
    if KERNEL not in earlier:
        return np.zeros(len(mean) + 1)
    slopes, offset = earlier[KERNEL] @ (-1.0, 1.0), earlier[BIAS] @ (-1.0, 1.0)
    return np.r_[slopes * deviation, offset + mean @ slopes]


def _inputs(replica: Replica, features: Features, rows: np.ndarray) -> Features:
    covariates = replica.covariates(rows)[:, None].repeat(features.shape[1], axis=1)
    return np.concatenate([features[rows], covariates], axis=-1)


def _parts(replica: Replica) -> np.ndarray:
    """Each training row's inner fold, by patient. All 0 if there are too few for two folds."""
    parts = np.zeros(len(replica.labels), int)
    for count in _FOLDS:
        try:
            folds = inner_folds(replica.job.rois, replica.fold, count, replica.seed)
        except UserError:
            continue
        for number, fold in enumerate(folds):
            parts[fold.test] = number
        break
    return parts[replica.fold.train]
