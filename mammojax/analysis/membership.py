"""Whether a model's scores give away who it was trained on: the test of Carlini et al. (2022).

The run's other replicas show how each ROI is scored when trained on and when left out. A normal
curve is fitted to the log-odds of each, and a score is evidence by the ratio of the two densities.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logit

from mammojax.analysis.intervals import UNDEFINED, Estimate, HeldOut, estimate
from mammojax.analysis.metrics import auc_terms, specificity_at

FALSE_POSITIVES = 0.01
FEWEST_SEEDS = 3  # One is tested, and a variance needs two others.
# The paper takes one variance for all ROIs where replicas are few, and each one's own where they
# are many. Here the common one counts as this many replicas, which passes smoothly between them.
_COMMON_WEIGHT = 16
_LEAST_VARIANCE = 1e-6  # Of log-odds. Replicas that agree better than this differ by rounding.
_SUREST = 1e-15  # A score of 1 would have infinite log-odds.
Scores = Float[np.ndarray, "seed roi"]


class Membership(NamedTuple):
    """How well the test tells a replica's training patients from those that it left out."""

    auc: Estimate = UNDEFINED
    sensitivity: Estimate = UNDEFINED  # at `FALSE_POSITIVES`


def membership(left_out: HeldOut, trained_on: Scores) -> Membership:
    """The evidence of a patient's ROIs adds up. One threshold serves both replicas of a seed."""
    if len(left_out.seeds) < FEWEST_SEEDS:
        return Membership()
    patients, patient = np.unique(left_out.patients, return_inverse=True)
    by_roi = log_likelihood_ratios(trained_on, left_out.scores)
    evidence = np.hstack([[np.bincount(patient, row) for row in side] for side in by_roi])
    member = np.repeat([True, False], len(patients))
    everyone = np.arange(len(member)), member, np.tile(patients, 2), left_out.seeds
    cases = HeldOut("", *everyone, evidence, parts=~np.isnan(evidence)[None])
    # With the classes exchanged, the specificity is the share of members who are found.
    mirrored = replace(cases, positive=~member, scores=-evidence)
    found = partial(specificity_at, sensitivity=1 - FALSE_POSITIVES)
    return Membership(estimate([cases], auc_terms), estimate([mirrored], found))


def log_likelihood_ratios(trained_on: Scores, left_out: Scores) -> Float[np.ndarray, "2 seed roi"]:
    """For each of both sets of scores, its evidence that the ROI was trained on.

    Only other seeds are the reference. A replica's twin has exactly the other patients, so with
    it among them, the very count of references would give the answer away.
    """
    log_odds = logit(np.clip([trained_on, left_out], _SUREST, 1 - _SUREST))
    inside, outside = (
        -(np.log(variance) + (log_odds - mean) ** 2 / variance) / 2
        for mean, variance in map(_moments_of_other_seeds, log_odds)
    )
    return inside - outside


def _moments_of_other_seeds(values: Scores) -> tuple[Scores, Scores]:
    """Each ROI's mean and variance without each seed in turn. A NaN among `values` is skipped."""
    known, filled = ~np.isnan(values), np.nan_to_num(values)
    count, total, squares = (each.sum(axis=0) - each for each in (known, filled, filled**2))
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.where(count > 0, total / count, np.nan)
        spread, freedom = np.nan_to_num(squares - total * mean), (count - 1).clip(0)
        common = spread.sum(axis=1, keepdims=True) / freedom.sum(axis=1, keepdims=True)
    variance = (spread + _COMMON_WEIGHT * common) / (freedom + _COMMON_WEIGHT)
    return mean, np.maximum(variance, _LEAST_VARIANCE)
