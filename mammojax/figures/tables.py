"""The tables of any run. Each function returns None if the run has nothing to put in it."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from mammojax.analysis import subgroups as groups
from mammojax.analysis.comparisons import compare_trials
from mammojax.analysis.intervals import Estimate, estimate
from mammojax.analysis.metrics import auc_terms
from mammojax.analysis.study import Study
from mammojax.analysis.trials import TrialResult
from mammojax.analysis.validation import Validation
from mammojax.analysis.weight_change import weight_change
from mammojax.figures.cohort import COUNTS, STAND_INS, counts
from mammojax.figures.table import Table, flat, interval, p_value, plain, with_interval, with_spread

SINGLE_MODELS = "A comparison with a single model is about that model, and not about its method."


def measured(study: Study, trials: Sequence[TrialResult], *names: str) -> pd.DataFrame:
    """One row for each trial, with the measures of those names."""
    rows = [{"trial": t.label} | {name: study.measures[t][name] for name in names} for t in trials]
    return pd.DataFrame(map(flat, rows))


def results(study: Study) -> Table:
    trials = study.with_ensemble(study.trials)
    if isinstance(study, Validation):
        title, note = "AUC", "The interval takes patients as clusters."
        values = measured(study, trials, "auc_mean", "auc_ci")
        columns = {"Model": plain("trial"), "AUC": plain("auc_mean", ".3f")}
        columns["95% interval"] = interval("auc")
    else:
        names = "auc_mean", "auc_std", "auc_ci", "auc_seed_std", "train_auc", "folds", "replicas"
        title, values = "Held-out AUC", measured(study, trials, *names, "diverged")
        note = (
            "AUC is the mean over replicas, one for each fold and seed. The interval takes "
            "patients as clusters, and adds the luck of training that the replicas show."
        )
        columns = {
            "Trial": plain("trial"),
            "AUC ± SD of folds": with_spread("auc_mean", "auc_std"),
            "95% interval": interval("auc"),
            "SD of seeds": plain("auc_seed_std", ".3f"),
            "Training AUC": plain("train_auc", ".3f"),
            "Replicas": plain("replicas"),
        }
        if values["diverged"].any():
            columns["Diverged"] = plain("diverged")
    for name in study.options.metrics:
        values[f"metric {name}"] = [study.measures[trial]["metrics"][name] for trial in trials]
        columns[f"{name} " if name in columns else name] = plain(f"metric {name}", ".3f")
    if len(trials) > 1:
        note += (
            " The highest AUC is picked on these very cases, so it overstates what its model would "
            "reach on others."
        )
    return Table(title, note, values, columns)


def _chosen_members(study: Study) -> Table:
    rows = []
    for fold, names in study.fold_members.items():
        for trial in map(study.named, names):
            own = trial.replicas[trial.replicas["fold"] == fold].reindex(columns=["penalty"])
            choice = {"fold": study.fold_names[fold], "chosen": trial.label}
            # A member that was trained, not solved, has no penalty.
            rows.append(choice | {"penalty": own["penalty"].dropna().median()})
    columns = {"Fold": plain("fold"), "Member": plain("chosen"), "Penalty": plain("penalty", ".2g")}
    note = (
        "Each fold added one member at a time, in this order, by the AUC on folds within its own "
        "training patients. Such folds also chose the penalty of each solved head. A trial without "
        "inner folds joins every fold's ensemble, last."
    )
    return Table("What each fold chose", note, pd.DataFrame(rows), columns, 2)


def selection(study: Study) -> Table | None:
    if study.chooses_members and study.ensemble:
        return _chosen_members(study)
    rows = []
    for each in study.selections:
        outer = each.trial.replica_aucs.mean()
        for fold, winner in each.winners.items():
            choice = {"fold": study.fold_names[fold], "chosen": winner.label}
            aucs = {"inner_auc": each.inner_aucs[fold], "auc": outer.get(fold)}
            rows.append({"trial": each.trial.label} | choice | aucs)
        rows.append({"fold": "All", "chosen": ""} | auc_row(each.trial, each.trial.auc))
    if not rows:
        return None
    columns = {"Selection": plain("trial")} if len(study.selections) > 1 else {}
    columns |= {"Outer fold": plain("fold"), "Chosen trial": plain("chosen")}
    numbers = {"Inner AUC": plain("inner_auc", ".3f"), "Held-out AUC": with_interval("auc")}
    note = (
        "Each outer fold takes the trial with the highest AUC on folds within its own training "
        "patients. The held-out AUC therefore estimates what choosing, and then training, reaches."
    )
    title = "The best trial, chosen on inner folds"
    return Table(title, note, pd.DataFrame(rows), columns | numbers, len(columns))


def comparisons(study: Study) -> Table | None:
    values = compare_trials(study.with_ensemble(study.trials))
    if values.empty:
        return None
    columns = {
        "First trial": plain("first"),
        "Second trial": plain("second"),
        "Difference in AUC": with_interval("difference"),
        "p": p_value("p"),
        "p (Holm)": p_value("p_holm"),
    }
    note = (
        "First minus second, paired by patient, with uncorrected 95% intervals. Holm's correction "
        f"covers every test in this table ({values['p'].count()})."
    )
    if not isinstance(study, Validation) and any(trial.single_model for trial in study.trials):
        note += f" {SINGLE_MODELS}"
    return Table("Paired comparisons", note, values, columns, text_columns=2)


def auc_row(trial: TrialResult, auc: Estimate) -> dict[str, Any]:
    low, high = auc.interval()
    return {"trial": trial.label, "auc": auc.value, "auc_low": low, "auc_high": high}


def subgroups(study: Study) -> Table | None:
    data, rows, trials = study.results.data, [], study.with_ensemble(study.scored)
    for title, levels, _ in study.subgroups.values():
        found = study.held_out.groupby(levels, observed=True)
        for level, rois in found if found.ngroups > 1 else ():
            members = data.index.isin(rois.index)
            for trial in trials:
                auc, folds = groups.subgroup_auc(trial.folds, members)
                where = {"column": title, "value": level, **counts(rois), "folds": folds}
                rows.append(where | auc_row(trial, auc))
    if not rows:
        return None
    columns = {"Column": plain("column"), "Value": plain("value")}
    columns |= {"Trial": plain("trial")} if len(trials) > 1 else {}
    numbers = COUNTS | {"Folds": plain("folds"), "AUC (95% interval)": with_interval("auc")}
    if all(len(trial.folds) == 1 for trial in trials):
        del numbers["Folds"]
    note = (
        "Uncorrected for their number. An AUC needs two patients of each class, in each fold that "
        f"counts. {STAND_INS}"
    )
    return Table("AUC by subgroup", note, pd.DataFrame(rows), columns | numbers, len(columns), True)


def pooled_views(study: Study) -> Table | None:
    rows = []
    for unit, numbers in groups.pooling_units(study.results.data).items():
        known = study.held_out[numbers[study.held_out.index] >= 0]
        labels = known["label"].groupby(numbers[known.index])
        if labels.ngroups == len(known):
            continue
        cases = {
            "unit": unit,
            "cases": labels.ngroups,
            "both_labels": (labels.nunique() > 1).sum(),
            "rois_left_out": len(study.held_out) - len(known),
        }
        for trial in study.with_ensemble(study.scored):
            folds = [groups.pooled(fold, numbers) for fold in trial.folds]
            rows.append(cases | auc_row(trial, estimate(folds, auc_terms)))
    if not rows:
        return None
    values = pd.DataFrame(rows)
    columns = {
        "Pooled by": plain("unit"),
        "Trial": plain("trial"),
        "Cases": plain("cases", ","),
        "With both labels": plain("both_labels", ","),
        "AUC (95% interval)": with_interval("auc"),
    }
    note = "A case has the mean score of its ROIs, and is malignant if any of them is."
    if values["rois_left_out"].any():
        columns["ROIs left out"] = plain("rois_left_out", ",")
        note += " An ROI whose lesion or side is not given belongs to no case."
    return Table("AUC with views pooled", note, values, columns, text_columns=2, grouped=True)


def training(study: Study) -> Table:
    rows = []
    for trial in study.all_trials:
        replicas, stops = trial.replicas, trial.replicas["stop_reason"].value_counts()
        stops = dict(stops) | ({"diverged": trial.diverged} if trial.diverged else {})
        means = replicas[["epochs", "best_epoch", "steps", "train_rois", "flipped_labels"]].mean()
        rows.append(
            {"trial": trial.label, "stopped": ", ".join(f"{s}: {n}" for s, n in stops.items())}
            | dict(means)
            | {"validation_auc": trial.validation_aucs.mean()}
        )
    values = pd.DataFrame(rows)
    columns = {
        "Trial": plain("trial"),
        "Stopped by": plain("stopped"),
        "Training ROIs": plain("train_rois", ",.0f"),
        "Labels flipped": plain("flipped_labels", ",.0f"),
        "Epochs": plain("epochs", ".1f"),
        "Steps": plain("steps", ",.0f"),
    }
    if not values["flipped_labels"].any():
        del columns["Labels flipped"]
    if values["validation_auc"].notna().any():
        columns["Best epoch"] = plain("best_epoch", ".1f")
        columns["Validation AUC"] = plain("validation_auc", ".3f")
    return Table("Training", "Means over the replicas that did not diverge.", values, columns, 2)


def rmsd(study: Study) -> Table | None:
    if not (study.scored and study.about_weights):
        return None
    changes = [weight_change(trial) for trial in study.scored]
    labels = [trial.label for trial in study.scored]
    values = pd.concat(changes, keys=labels, names=["trial", "stage"]).reset_index()
    columns = {
        "Trial": plain("trial"),
        "Stage": plain("stage"),
        "RMSD": with_spread("rmsd", "rmsd_std", ".2e"),
        "Relative RMSD": with_spread("relative", "relative_std", ".2e"),
        "Steps": plain("steps", ",.0f"),
        "Relative per 1,000 steps": plain("per_1000_steps", ".2e"),
    }
    note = "Trained against starting kernels: mean and standard deviation over folds."
    return Table("Weight change", note, values, columns, text_columns=2)
