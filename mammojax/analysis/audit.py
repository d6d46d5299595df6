"""Ranks ROIs by how strongly their out-of-fold scores contradict their labels."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from mammojax.analysis.subgroups import pooling_units
from mammojax.analysis.trials import TrialResult

_SUREST = 1e-12  # keeps the log-odds of a saturated score finite


def held_out_scores(data: pd.DataFrame, trial: TrialResult) -> pd.DataFrame:
    """The held-out rows of data.csv, with their `fold`, mean `score` over seeds, and `call`.

    Where each seed has halves of its own, `fold` is the first seed's.
    """
    cases = pd.concat(
        data.loc[fold.rows, ["roi", "patient", "label"]].assign(
            fold=fold.name, score=(mean := fold.scores.mean(axis=0)), call=mean >= fold.threshold
        )
        for fold in trial.folds
    )
    if (halves := trial.folds[0].parts) is None:
        return cases
    return cases.assign(fold=np.where(halves[0, 0], *trial.spec["folds"]))


def audit_labels(data: pd.DataFrame, trial: TrialResult) -> pd.DataFrame:
    """`held_out_scores` with each label's `doubt`, from 0 to 1, the most doubtful first.

    Half of the log-odds are the ROI's own, and half those of all views of its lesion, or else of
    its breast or patient: a wrong label disagrees with the other view too, unlike a hard view.
    """
    cases = held_out_scores(data, trial).drop(columns="call")
    own = logit(cases["score"].clip(_SUREST, 1 - _SUREST))
    finest = next(iter(pooling_units(data).values()))
    finest = np.where(finest < 0, -1 - np.arange(len(data)), finest)  # Unknown ones stand alone.
    log_odds = (own + own.groupby(finest[cases.index]).transform("mean")) / 2
    doubt = expit(np.where(cases["label"] == 1, -log_odds, log_odds))
    return cases.assign(doubt=doubt).sort_values("doubt", ascending=False, kind="stable")
