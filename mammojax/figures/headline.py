"""The top of the report: the result in a sentence, and what to beware of."""

import pandas as pd

from mammojax.analysis.calibration import are_probabilities
from mammojax.analysis.membership import FEWEST_SEEDS
from mammojax.analysis.study import MOST_PLOTTED, Study
from mammojax.analysis.subgroups import MEAN_GREY
from mammojax.analysis.trials import TrialResult
from mammojax.analysis.validation import Validation
from mammojax.data.census import count_copies
from mammojax.figures.wording import counted, listed, with_its_interval


def headline(study: Study) -> str:
    return _discrimination(study) + _membership(study)


def _membership(study: Study) -> str:
    if not (trial := study.freest) or pd.isna(
        (auc := study.memorisation[trial].membership.auc).value
    ):
        return ""
    return (
        f" A membership test on the trial “{trial.label}” tells its training patients from others "
        "at an AUC of "
        f"{with_its_interval(auc.value, auc.interval())}."
    )


def _discrimination(study: Study) -> str:
    trials = sorted((t for t in study.trials if pd.notna(t.auc.value)), key=lambda t: t.auc.value)
    if not trials:
        return "No replica has a held-out AUC."
    new = isinstance(study, Validation)
    if study.ensemble:
        members = counted(max(map(len, study.fold_members.values())), "trial")
        members += ", which each fold chose on its own training patients" * study.chooses_members
        return f"Held-out AUC {_auc(study.ensemble)} for the ensemble of {members}."
    if len(trials) > 1:
        low, high = (f"{t.auc.value:.3f} ({t.label})" for t in (trials[0], trials[-1]))
        what = "models, the AUC" if new else "trials, held-out AUC"
        text = f"Over {len(trials)} {what} runs from {low} to {high}."
        if len(study.selections) == 1:
            text += f" Choosing on inner folds reaches {_auc(study.selections[0].trial)}."
        return text
    if not new:
        return f"Held-out AUC {_auc(trials[0])} for {trials[0].model}."
    data = study.held_out
    cases = f"{counted(len(data), 'ROI')} of {counted(data['patient'].nunique(), 'patient')}"
    return f"AUC {_auc(trials[0])} for {trials[0].label}, on {cases}."


def _auc(trial: TrialResult) -> str:
    return with_its_interval(trial.auc.value, trial.auc.interval())


def cautions(study: Study) -> list[str]:
    """What makes the numbers mean less than they seem to."""
    notes = _about_new_data(study) if isinstance(study, Validation) else _about_training(study)
    if len(study.scored) > MOST_PLOTTED:
        notes.append(f"Figures show the first {MOST_PLOTTED} trials. The tables have them all.")
    rarest = {f.name: f.patients_in_rarer_class() for t in study.all_trials for f in t.folds}
    if one_class := list(rarest.values()).count(0):
        notes.append(f"No AUC exists in {counted(one_class, 'fold')} with only one class.")
    if 1 in rarest.values():
        notes.append("A fold holds out only one patient of a class, so the AUC has no interval.")
    grey = next((each.auc for each in study.shortcuts if each.column == MEAN_GREY), 0)
    if study.lead and grey >= study.lead.auc.interval()[0] > 0.5:
        notes.append(
            f"The mean grey value alone has an AUC of {grey:.3f}, which {study.lead.label} does "
            "not clearly beat. The classes may differ in their scanner or processing."
        )
    return notes


def _about_training(study: Study) -> list[str]:
    notes = []
    for trial in study.all_trials:
        planned = trial.spec["seeds"] * len(trial.spec["folds"])
        if trial.diverged:
            notes.append(
                f"{trial.label}: {trial.diverged} of {planned} replicas diverged. They are left "
                "out of every mean, which may flatter the trial."
            )
        if (missing := planned - trial.diverged - len(trial.replicas)) > 0:
            notes.append(f"{trial.label}: {missing} of {planned} replicas are not trained yet.")
    if few := [
        t.label for t, m in study.memorisation.items() if len(m.left_out.seeds) < FEWEST_SEEDS
    ]:
        notes.append(
            f"The membership test needs {FEWEST_SEEDS} seeds, and has fewer for "
            f"{listed(few, 'and')}. Raise seeds."
        )
    ruled = [
        t.replicas["stop_reason"] for t in study.all_trials if t.settings.train.stop != "never"
    ]
    if cut_short := sum(list(reasons).count("limit") for reasons in ruled):
        notes.append(
            f"{counted(cut_short, 'replica')} reached the limit of epochs before converging. "
            "A higher train.epochs may change the result."
        )
    if any(trial.single_model for trial in study.trials):
        notes.append(
            "One fold and one seed make a single model. Its interval is about that model, and "
            "decides no claim about a method: for that, train with more seeds."
        )
    if crossing := count_copies(study.results.data)["across_folds"]:
        notes.append(
            f"Copies of {counted(crossing, 'picture')} cross the stored folds, which flatters the "
            "results. A run in a new workdir keeps them in one fold."
        )
    return notes


def _about_new_data(study: Validation) -> list[str]:
    notes = [f"Left out: {counted(n, 'ROI')} {reason}." for reason, n in study.left_out.items()]
    if unusual := (study.held_out.get("unusual", pd.Series(dtype=str)).fillna("") != "").sum():
        notes.append(
            f"Analysed, but unlike the training pictures: {counted(unusual, 'ROI')}. The column "
            "unusual of predictions.csv says how."
        )
    for trial in study.trials:
        if not are_probabilities(trial.folds):
            notes.append(
                f"The scores of {trial.label} are not between 0 and 1, so it has no calibration "
                "or decision curve"
                + ", and its calls need --threshold" * pd.isna(trial.threshold)
                + "."
            )
    return notes
