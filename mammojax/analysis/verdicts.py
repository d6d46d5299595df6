"""The rule that calls a claim reproduced, not reproduced or undecided."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from mammojax.analysis.comparisons import auc_difference
from mammojax.analysis.intervals import TAIL, holm
from mammojax.analysis.trials import TrialResult

REPRODUCED, NOT_REPRODUCED, UNDECIDED = "reproduced", "not reproduced", "undecided"


@dataclass(frozen=True)
class Difference:
    """A measurement that is above 0 if the claim is right."""

    name: str
    value: float
    margin: float  # half the width of the 95% interval
    p: float
    trials: tuple[TrialResult, ...]


class Verdict(NamedTuple):
    word: str
    weakest: Difference  # the one that speaks most against the claim
    unconverged: int  # replicas that reached the limit of epochs, or diverged
    single_model: bool  # whether a trial was trained only once, which says nothing of its method


def auc_lead(name: str, first: TrialResult, second: TrialResult) -> Difference:
    lead = auc_difference(first, second)
    return Difference(name, lead.value, lead.margin, lead.p_value(), (first, second))


def over_folds(name: str, values: pd.Series, *trials: TrialResult) -> Difference:
    """Student's interval from one value per fold, for what is measured on no held-out ROI."""
    freedom, error = values.count() - 1, values.sem()
    with np.errstate(divide="ignore", invalid="ignore"):
        p = 2 * stdtr(freedom, -np.abs(values.mean()) / error)
    return Difference(name, values.mean(), stdtrit(freedom, 1 - TAIL) * error, p, trials)


def judge(differences: Sequence[Difference]) -> Verdict:
    """A claim needs all its differences above 0, and falls with any one that is below.

    Only the second gives chance several tries, so only it is corrected for their number.
    """
    values = np.array([each.value for each in differences])
    margins = np.array([each.margin for each in differences])
    against = (values < 0) & (holm(np.array([each.p for each in differences])) < 2 * TAIL)
    weakest = differences[int(np.lexsort((values - margins, ~against))[0])]
    trials = {trial for each in differences for trial in each.trials}
    unconverged = sum(t.diverged + (t.replicas["stop_reason"] == "limit").sum() for t in trials)
    word = REPRODUCED if (values > margins).all() else UNDECIDED
    single = any(trial.single_model for trial in trials)
    word = UNDECIDED if unconverged or single else NOT_REPRODUCED if against.any() else word
    return Verdict(word, weakest, int(unconverged), single)
