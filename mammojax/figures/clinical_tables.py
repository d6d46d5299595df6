"""The tables of a clinical paper: calls, calibration, readers, adaptation and shortcuts.

Each function returns None if the study has nothing to put in it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mammojax.analysis import decisions
from mammojax.analysis.calibration import are_probabilities, calibration_measures
from mammojax.analysis.comparisons import auc_difference
from mammojax.analysis.study import Study
from mammojax.analysis.trials import TrialResult
from mammojax.analysis.validation import RECALIBRATED, REFIT_PARTS, REFITTED
from mammojax.figures.table import Table, flat, p_value, plain, with_interval
from mammojax.figures.tables import SINGLE_MODELS, auc_row, measured
from mammojax.figures.wording import listed, thresholds

_RISKS = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5])
_VERSIONS = {RECALIBRATED: "Recalibrated in training", REFITTED: "Refitted on these data"}


def _with_intervals(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_ci")]


def operating_point(study: Study) -> Table:
    rates = {
        "Sensitivity": "sensitivity",
        "Specificity": "specificity",
        "PPV": "ppv",
        "NPV": "npv",
        "Accuracy": "accuracy",
        "Specificity at 90% sensitivity": "specificity_at_90_sensitivity",
    }
    trials = study.with_ensemble(study.trials)
    names = "threshold", *_with_intervals(*rates.values()), "brier", "calibration_error"
    columns = {"Trial": plain("trial"), "Threshold": plain("threshold", ".3f")}
    columns |= {heading: with_interval(key) for heading, key in rates.items()}
    note = (
        f"With 95% intervals. {thresholds(trials)} PPV and NPV hold only where as many masses are "
        "malignant as here. The last column is read off the ROC curve, so it is no threshold for "
        "new cases."
    )
    return Table("The operating point", note, measured(study, trials, *names), columns)


def biopsies(study: Study) -> Table:
    shares = _with_intervals("biopsies_avoided", "cancers_missed")
    values = measured(study, study.with_ensemble(study.trials), *decisions.COUNTS, *shares)
    columns = {"Trial": plain("trial")}
    for name in decisions.COUNTS:
        columns[name.replace("_", " ").capitalize()] = plain(name, lambda n: f"{round(n, 1):,g}")
    columns["Benign biopsies avoided per 100"] = with_interval("biopsies_avoided", 100)
    columns["Cancers missed per 100"] = with_interval("cancers_missed", 100)
    note = (
        "ROIs by label and call at the operating point, as means if there are several seeds. The "
        "last two columns, with 95% intervals, are per 100 ROIs and against a biopsy of them all."
    )
    return Table("Calls and biopsies", note, values, columns)


def calibration(study: Study) -> Table | None:
    names = *_with_intervals("calibration_slope", "calibration_intercept"), "brier"
    names += ("calibration_error",)
    rows = []
    for trial in study.with_ensemble(study.scored):
        versions = {"As scored": study.measures[trial]} if are_probabilities(trial.folds) else {}
        for name, folds in study.recalibrations(trial).items():
            versions[_VERSIONS[name]] = calibration_measures(folds)
        for version, found in versions.items():
            rows.append(
                {"trial": trial.label, "scores": version} | flat({n: found[n] for n in names})
            )
    if not rows:
        return None
    values, columns = pd.DataFrame(rows), {"Trial": plain("trial")}
    note = (
        "With 95% intervals. A slope under 1 means scores that are too extreme, and an intercept "
        "above 0 scores that are too low. The calibration error is corrected for chance."
    )
    if values["scores"].nunique() > 1:
        columns["Scores"] = plain("scores")
        note += (
            f" A refitted score comes from the other patients, in {REFIT_PARTS}-fold cross-"
            "validation, so its slope and intercept are near 1 and 0 by design."
        )
    numbers = {
        "Slope": with_interval("calibration_slope"),
        "Intercept": with_interval("calibration_intercept"),
        "Brier score": plain("brier", ".3f"),
        "Calibration error": plain("calibration_error", ".3f"),
    }
    return Table("Calibration", note, values, columns | numbers, len(columns), grouped=True)


def net_benefit(study: Study) -> Table | None:
    trials = [t for t in study.with_ensemble(study.scored) if are_probabilities(t.folds)]
    if not trials:
        return None
    rows = [("Biopsy all", *decisions.net_benefit_of_all(trials[0].folds, _RISKS))]
    for trial in trials:
        versions = {f", {name}": folds for name, folds in study.recalibrations(trial).items()}
        for name, folds in ({"": trial.folds} | versions).items():
            rows.append((trial.label + name, *decisions.net_benefit(folds, _RISKS)))
    keys = [f"risk_{risk:g}" for risk in _RISKS]
    columns = {"Strategy": plain("strategy")}
    columns |= {f"{risk:.0%}": plain(key, "z.3f") for risk, key in zip(_RISKS, keys, strict=True)}
    note = "Points of the decision curve, by the risk from which a mass is biopsied."
    return Table("Net benefit", note, pd.DataFrame(rows, columns=["strategy", *keys]), columns)


def _readings(study: Study) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A row for each reader and trial, and the columns that name it."""
    rows = [
        {"reader": reading.ratings.title, "trial": trial.label} | flat(reading.measures)
        for trial, reading in study.readings
    ]
    columns = {"Reader": plain("reader"), "Trial": plain("trial")}
    if len({trial for trial, _ in study.readings}) == 1:
        del columns["Trial"]
    return pd.DataFrame(rows), columns


def readers(study: Study) -> Table | None:
    if not study.readings:
        return None
    values, columns = _readings(study)
    numbers = {
        "Rated ROIs": plain("rois", ","),
        "Reader's AUC": with_interval("auc"),
        "Model's AUC": with_interval("model_auc"),
        "Model minus reader": with_interval("difference"),
        "p": p_value("p"),
        "Both combined": with_interval("combined_auc"),
        "Combined minus reader": with_interval("combined_difference"),
    }
    scales = (
        f"{each.ratings.title} was read as {each.ratings.scale}" for _, each in study.readings
    )
    note = (
        "On the ROIs that the reader rated, paired by patient, with uncorrected 95% intervals. The "
        "combination is the mean of the two percentile ranks, so nothing is fitted. The column "
        f"{listed(scales, 'and')}."
    )
    return Table("AUC beside the readers", note, values, columns | numbers, len(columns))


def reader_points(study: Study) -> Table | None:
    if not study.readings:
        return None
    values, columns = _readings(study)
    numbers = {
        "Reader's sensitivity": with_interval("sensitivity"),
        "Reader's specificity": with_interval("specificity"),
        "Model's specificity at that sensitivity": with_interval("model_specificity"),
        "Model minus reader": with_interval("specificity_difference"),
    }
    values = values.filter(regex="^(reader|trial)$|sensitivity|specificity")
    note = (
        "A reader calls a mass malignant from BI-RADS 4 up or, on another scale, from the highest "
        f"score that reaches {100 * study.options.sensitivity:g}% sensitivity. With 95% intervals."
    )
    return Table(
        "Specificity at the readers' sensitivity", note, values, columns | numbers, len(columns)
    )


def adaptation(study: Study) -> Table | None:
    """A start from an earlier run, beside that run as it was and a model without it."""
    roles: Mapping[TrialResult, str] = {t: _role(t) for t in study.scored if t.clean}
    adapted = [trial for trial, role in roles.items() if role == "Adapted"]
    if not adapted or len(adapted) == len(roles):
        return None
    rows = []
    for trial, role in roles.items():
        rows.append({"role": role} | auc_row(trial, trial.auc))
        if trial is not adapted[0]:
            gain = auc_difference(adapted[0], trial)
            rows[-1] |= flat({"gain": gain.value, "gain_ci": gain.symmetric_interval()})
    columns = {
        "Model": plain("role"),
        "Trial": plain("trial"),
        "AUC": with_interval("auc"),
        "Gain of the adapted model": with_interval("gain"),
    }
    note = f"The gain is {adapted[0].label} minus that row, paired by patient, with 95% intervals."
    note += f" {SINGLE_MODELS}" * any(trial.single_model for trial in roles)
    return Table("Adaptation to these data", note, pd.DataFrame(rows), columns, text_columns=2)


def _role(trial: TrialResult) -> str:
    if not trial.from_earlier_run:
        return "Trained here alone"
    train = trial.settings.train
    return "Adapted" if train.epochs or train.solve else "Unadapted"


def shortcuts(study: Study) -> Table | None:
    if not study.shortcuts:
        return None
    rows = [{"column": each.title, "how": each.how, "auc": each.auc} for each in study.shortcuts]
    columns = {"By itself": plain("column"), "Scored by": plain("how"), "AUC": plain("auc", ".3f")}
    note = (
        "The AUC of each column on the same ROIs, with no picture. If a scanner or a date scores "
        "near the model, the model may only recognise that: see its AUC within that column's "
        "values, under subgroups. A radiologist's descriptors should score well."
    )
    return Table("Possible shortcuts", note, pd.DataFrame(rows), columns, text_columns=2)
