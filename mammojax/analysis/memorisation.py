"""What being trained on does to each ROI, from the replicas of `split.kind=halves`.

Each seed has two replicas: one trained on the ROI, and the other left it out. Seeds are
independent, so they are the repeats behind each standard error.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mammojax.analysis.intervals import THRESHOLD, Estimate, HeldOut, cluster_scale, estimate
from mammojax.analysis.membership import Membership, Scores, membership
from mammojax.analysis.trials import TrialResult
from mammojax.results import Results

COLUMNS = (
    *("trial", "roi", "patient", "label", "memorisation", "consistency", "learnt_epoch"),
    *("memorisation_se", "consistency_se", "learnt_epoch_se"),
)


@dataclass(frozen=True, eq=False)
class Memorisation:
    """One trial's scores of every ROI from both sides, as [seed, roi] in the order of data.csv.

    What comes from training is NaN where a seed had no training on the ROI, as when it validated.
    """

    left_out: HeldOut
    trained_on: Scores
    flipped: np.ndarray  # whether `corrupt.labels` gave training the other label
    learnt: Scores  # the epoch from which training called it right; infinite if never
    epochs: Scores  # how long that training was; NaN too if the trial has no epochs

    def right(self, scores: Scores) -> Scores:
        """1 where a score calls the manifest's label, and 0 where it does not."""
        return np.where(np.isnan(scores), np.nan, (scores >= THRESHOLD) == self.left_out.positive)

    @cached_property
    def gains(self) -> Scores:
        """In accuracy, from being trained on."""
        return self.right(self.trained_on) - self.right(self.left_out.scores)

    @cached_property
    def learning_times(self) -> Scores:
        """Of the manifest's labels. One that was never learnt takes an epoch more than it had."""
        return np.where(self.flipped, np.nan, np.minimum(self.learnt, self.epochs + 1))

    @cached_property
    def by_roi(self) -> pd.DataFrame:
        """Feldman and Zhang's memorisation, Jiang et al.'s consistency, and the epoch learnt."""
        inside, its_variance = _share(self.right(self.trained_on))
        consistency, variance = _share(self.right(self.left_out.scores))
        times = pd.DataFrame(self.learning_times)
        values = inside - consistency, consistency, times.mean()
        errors = np.sqrt(its_variance + variance), np.sqrt(variance), times.sem()
        return pd.DataFrame(dict(zip(COLUMNS[4:], (*values, *errors), strict=True)))

    @cached_property
    def membership(self) -> Membership:
        return membership(self.left_out, self.trained_on)

    def mean(self, values: Scores, among: Any = slice(None)) -> Estimate:
        """Of the known `values` of some ROIs, with patients and seeds as its sources of error."""
        values = values[:, among]
        known, cases = ~np.isnan(values), replace(self.left_out, parts=None).where(among)
        cases = cases.of_seeds(counted := known.any(axis=1))
        values, counts = values[counted], known[counted].sum(axis=1, keepdims=True)
        means = np.nansum(values, axis=1, keepdims=True) / counts
        errors = np.nan_to_num(values - means) * cluster_scale(cases.patients) / counts
        return estimate([cases] * bool(counted.any()), lambda _: (means[:, 0], errors))

    @cached_property
    def measures(self) -> dict[str, Any]:
        """What the trial gains in `summary.json`."""
        mean, (auc, sensitivity) = self.mean(self.gains), self.membership
        return {
            "memorisation": mean.value,
            "memorisation_ci": mean.symmetric_interval(),
            "membership_auc": auc.value,
            "membership_auc_ci": auc.interval(),
            "membership_sensitivity": sensitivity.value,
            "membership_sensitivity_ci": sensitivity.interval(),
        }


def memorisation_of(results: Results, trial: TrialResult) -> Memorisation | None:
    """None unless the trial has halves, and both replicas of some seed."""
    if not trial.halved or (table := results.training_scores) is None:
        return None
    (left_out,) = trial.folds
    rows = table[(table["trial"] == trial.name) & table["seed"].isin(left_out.seeds)]
    rows = rows.merge(trial.replicas.reindex(columns=["fold", "seed", "epochs"]))
    cells = (
        left_out.seeds.searchsorted(rows["seed"]),
        pd.Index(results.data["roi"]).get_indexer(rows["roi"]),
    )

    def laid_out(values: pd.Series) -> Scores:
        matrix = np.full(left_out.scores.shape, np.nan)
        matrix[cells] = values
        return matrix

    return Memorisation(
        left_out,
        laid_out(rows["score"]),
        laid_out(rows["label"]) == ~left_out.positive,
        laid_out(rows["learnt_epoch"].fillna(np.inf)),
        laid_out(rows["epochs"].where(rows["epochs"] > 0)),
    )


def memorisation_table(data: pd.DataFrame, trials: dict[TrialResult, Memorisation]) -> pd.DataFrame:
    """`memorisation.csv`: each trial's ROIs, the most memorised first."""
    parts = (
        data[list(COLUMNS[1:4])]
        .assign(trial=trial.name, **each.by_roi)
        .sort_values("memorisation", ascending=False, kind="stable")
        for trial, each in trials.items()
    )
    return pd.concat(parts)[list(COLUMNS)]


def _share(right: Scores) -> tuple[np.ndarray, np.ndarray]:
    """Each ROI's share of ones, and the variance of that share.

    The variance adds a one and a zero, after Agresti and Caffo (2000). Else a few replicas that
    happen to agree would claim to have no error.
    """
    ones, count = np.nansum(right, axis=0), np.sum(~np.isnan(right), axis=0)
    count = np.where(count > 0, count, np.nan)
    cautious = (ones + 1) / (count + 2)
    return ones / count, cautious * (1 - cautious) / (count + 2)
