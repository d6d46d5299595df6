"""The figures and tables of a run with `split.kind=halves`. Each is None for any other run."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mammojax.analysis.disclosure import FEWEST_PATIENTS
from mammojax.analysis.membership import FALSE_POSITIVES
from mammojax.analysis.memorisation import Memorisation
from mammojax.analysis.study import MOST_PLOTTED, Study
from mammojax.analysis.trials import TrialResult
from mammojax.data.labels import CLASS_NAMES
from mammojax.figures import style
from mammojax.figures.cohort import COUNTS, STAND_INS, counts
from mammojax.figures.style import COLOURS, Plot, entry
from mammojax.figures.table import Table, flat, plain, with_interval

_MOST_PANELS = 12
_MEANING = (
    "Memorisation is the accuracy on an ROI when trained on it, less that when it is left out. "
)
_TEST = (
    "The membership test sees a replica's scores of a patient's ROIs, and guesses whether the "
    "replica was trained on her. Its AUC is 0.5 if the scores give nothing away. "
)
_FOUND = f"Found at {FALSE_POSITIVES:.0%} false positives"


def _by_trial(study: Study) -> pd.DataFrame:
    rows = [
        {"trial": trial.label, "auc": trial.auc.value, "auc_ci": trial.auc.interval()}
        | each.measures
        | {"replicas": 2 * len(each.left_out.seeds)}
        for trial, each in study.memorisation.items()
    ]
    return pd.DataFrame(map(flat, rows))


def membership(study: Study) -> Table | None:
    if not study.memorisation:
        return None
    columns = {
        "Trial": plain("trial"),
        "Held-out AUC": with_interval("auc"),
        "Mean memorisation": with_interval("memorisation"),
        "Membership AUC": with_interval("membership_auc"),
        f"{_FOUND}, %": with_interval("membership_sensitivity", 100),
        "Replicas": plain("replicas"),
    }
    note = (
        f"{_MEANING}{_TEST}The next column is the share of training patients that it finds while "
        f"it wrongly names {FALSE_POSITIVES:.0%} of the others. A better test may find more. "
        "Brackets hold 95% intervals."
    )
    return Table("Memorisation and membership", note, _by_trial(study), columns)


def memorisation_by_depth(study: Study) -> Plot | None:
    """A row for each trial, so that it serves any sweep and not only a ladder."""
    if len(study.memorisation) < 2:
        return None
    depths = [(t.corruption, t.trained, -t.spec["frozen_stages"]) for t in study.memorisation]
    order = sorted(range(len(depths)), key=depths.__getitem__)[:MOST_PLOTTED]
    values = _by_trial(study).iloc[order]
    figure, (panels,) = style.grid(1, 4, 0.8 + 0.28 * len(values), sharey=True)
    measures = {
        "auc": ("Held-out AUC", 0.5),
        "memorisation": ("Mean memorisation", 0),
        "membership_auc": ("Membership AUC", 0.5),
        "membership_sensitivity": (_FOUND.replace(" false", "\nfalse"), FALSE_POSITIVES),
    }
    for axes, (key, (title, chance)) in zip(panels, measures.items(), strict=True):
        _dots(axes, values, key, "trial")
        axes.axvline(chance, **style.CHANCE)
        axes.set_xlabel(title)
    panels[-1].xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    caption = (
        f"More of the network trains from top to bottom, and corrupted trials come last. {_MEANING}"
        f"{_TEST}Bars are 95% intervals, and dashed lines are chance."
    )
    return Plot("Memorisation and membership by freeze depth", caption, figure)


def _dots(axes: Axes, rows: pd.DataFrame, key: str, names: str) -> None:
    bars = np.abs(rows[[f"{key}_low", f"{key}_high"]].to_numpy().T - rows[key].to_numpy())
    axes.errorbar(rows[key], range(len(rows)), xerr=bars, fmt="o", color=COLOURS[0], lw=0.8)
    axes.set_yticks(range(len(rows)), [style.fitted(name, 24) for name in rows[names]])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")


def _subgroup_rows(study: Study, trials: list[TrialResult]) -> Iterator[dict[str, Any]]:
    data = study.results.data
    columns = [("label", data["label"].map(dict(enumerate(CLASS_NAMES))))]
    for title, levels in columns + [each[:2] for each in study.subgroups.values()]:
        for level, rois in data.groupby(levels, observed=True):
            if rois["group"].nunique() < FEWEST_PATIENTS:
                continue  # Such a mean would be about single patients.
            where, members = {"column": title, "value": level, **counts(rois)}, rois.index
            for trial in trials:
                each = study.memorisation[trial]
                mean = each.mean(each.gains, members)
                values = {"memorisation": mean.value, "memorisation_ci": mean.symmetric_interval()}
                values["consistency"] = each.by_roi["consistency"][members].mean()
                values["learnt_epoch"] = each.by_roi["learnt_epoch"][members].mean()
                yield where | {"trial": trial.label} | flat(values)


def memorisation_subgroups(study: Study) -> Table | None:
    trials = [trial for trial in study.memorisation if trial.trained]
    if not trials or (values := pd.DataFrame(_subgroup_rows(study, trials))).empty:
        return None
    texts = {"Column": plain("column"), "Value": plain("value")}
    texts |= {"Trial": plain("trial")} if len(trials) > 1 else {}
    numbers = COUNTS | {
        "Memorisation (95% interval)": with_interval("memorisation"),
        "Consistency": plain("consistency", ".3f"),
        "Learnt at epoch": plain("learnt_epoch", ".1f"),
    }
    note = (
        f"{_MEANING}Consistency is the latter. All are means over ROIs, and the intervals are not "
        f"corrected for their number. {STAND_INS}"
    )
    return Table("Memorisation by subgroup", note, values, texts | numbers, len(texts), True)


def memorisation_by_subgroup(study: Study) -> Plot | None:
    trial = study.freest
    if not trial or (rows := pd.DataFrame(_subgroup_rows(study, [trial]))).empty:
        return None
    # Two stacks of panels, each as tall as its rows. The next panel joins the shorter stack.
    stacks: list[list[pd.DataFrame]] = [[], []]

    def height(stack: list[pd.DataFrame]) -> float:
        return sum(0.35 + _row_height(panel) * len(panel) for panel in stack)

    for _, panel in list(rows.groupby("column", sort=False))[:_MOST_PANELS]:
        min(stacks, key=height).append(panel)
    stacks = [stack for stack in stacks if stack]
    size = style.PAGE_WIDTH * len(stacks) / 2, 0.5 + max(map(height, stacks))
    figure, each = Figure(size, layout="constrained"), study.memorisation[trial]
    overall, first = each.measures["memorisation"], None
    parts = figure.subfigures(1, len(stacks), squeeze=False)[0]
    for part, stack in zip(parts, stacks, strict=True):
        heights = [_row_height(panel) * (len(panel) + 0.2) for panel in stack]
        column = part.subplots(len(stack), squeeze=False, height_ratios=heights)[:, 0]
        for axes, panel in zip(column, stack, strict=True):
            axes.sharex(first := first or axes)
            _dots(axes, panel, "memorisation", "value")
            axes.axvline(overall, **style.CHANCE)
            axes.set_title(style.fitted(panel["column"].iloc[0]))
            axes.tick_params(labelbottom=axes is column[-1])
        column[-1].set_xlabel("Mean memorisation")
    caption = (
        f"Of the trial {trial.label}, in which most of the network trains. Bars are 95% intervals, "
        f"and the dashed line is the mean of all ROIs. {STAND_INS}"
    )
    return Plot("Memorisation by subgroup", caption, figure)


def _row_height(panel: pd.DataFrame) -> float:
    """In inches. A long name takes two lines."""
    return 0.26 if panel["value"].str.len().max() > 24 else 0.16


def learning_times(study: Study) -> Plot | None:
    """The true labels of all uncorrupted trials in one panel, and a panel for each with flips."""
    trials = {t: each for t, each in study.memorisation.items() if len(t.history)}
    noisy = [trial for trial, each in trials.items() if each.flipped.any()][: _MOST_PANELS - 1]
    plain_ones = [trial for trial, each in trials.items() if not each.flipped.any()][:_MOST_PANELS]
    if not trials:
        return None
    titles = ["Labels as in the manifest"] * bool(plain_ones) + [trial.label for trial in noisy]
    figure, panels = style.panels(titles, 2.5)
    for trial, colour in zip(plain_ones, style.ordered_colours(len(plain_ones)), strict=True):
        _learnt_share(panels[0], trials[trial], False, color=colour, **entry(trial.label))
    for axes, trial in zip(panels[bool(plain_ones) :], noisy, strict=True):
        _learnt_share(axes, trials[trial], False, color=COLOURS[0], **entry("True labels"))
        _learnt_share(axes, trials[trial], True, color=COLOURS[1], ls="--", **entry("Flipped"))
    for axes in panels:
        axes.set(xlabel="Epoch", ylabel="Learnt for good", ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        style.legend(axes, loc="upper left")
    caption = (
        "The share of training ROIs that every training step from that epoch on called as it was "
        "told to, over all replicas. A step sees a single view. Near the end few steps "
        "are left to err in, so every curve rises there."
    )
    return Plot("When labels are learnt", caption, figure)


def _learnt_share(axes: Axes, each: Memorisation, flipped: bool, **look: Any) -> None:
    learnt = np.sort(each.learnt[(each.flipped == flipped) & ~np.isnan(each.learnt)])
    epochs = np.arange(np.nanmax(each.epochs) + 1)
    axes.plot(epochs, learnt.searchsorted(epochs, "right") / max(len(learnt), 1), **look)
