"""The report's methods text: what was done, from the config and from the results themselves."""

from collections.abc import Iterator

import pandas as pd

from mammojax.analysis.calibration import are_probabilities
from mammojax.analysis.study import Study
from mammojax.analysis.validation import RECALIBRATED, REFIT_PARTS, REFITTED, Validation
from mammojax.figures import training_methods
from mammojax.figures.wording import counted, listed, thresholds

_MEMORISATION = (
    "Every replica scored every ROI. An ROI's memorisation was its accuracy, at a threshold of "
    "0.5, among the replicas trained on it, less that among those that left it out (Feldman and "
    "Zhang 2020). Membership was inferred by a likelihood-ratio test (Carlini et al. 2022): "
    "normal distributions were fitted to each ROI's log-odds when trained on and when left out, "
    "using only the replicas of other seeds, with variances shrunk towards their mean over ROIs. A "
    "patient's log-likelihood ratios were summed."
)


def methods(study: Study) -> dict[str, str]:
    """Paragraphs by their headings."""
    return {
        "Data": " ".join(_data(study)),
        "Models and training": " ".join(_models(study)),
        "Statistical analysis": " ".join([*_discrimination(study), *_decisions(study)]),
        **({"Memorisation": _MEMORISATION} if study.memorisation else {}),
        "Software": software(study),
    }


def _cases(study: Study, data: pd.DataFrame) -> str:
    kind = "synthetic phantom ROI" if study.results.synthetic else "ROI"
    return (
        f"{counted(len(data), kind)} ({data['label'].sum():,} malignant) of "
        f"{counted(data['patient'].nunique(), 'patient')}"
    )


def our_data(study: Study) -> str:
    settings = (study.results.config["data"]["preparation"] or {}).get("settings", {})
    text = f"The data were {_cases(study, study.results.data)}."
    if settings.get("window") and settings.get("unit") in ("mm", "px", "x"):
        unit = {"mm": "mm", "px": "pixels", "x": "times its longer side"}[settings["unit"]]
        text += f" Each ROI was a square of {settings['window']:g} {unit} around the lesion."
    return text + " The background was corrected." * bool(settings.get("background"))


def exclusions(study: Study) -> str:
    """What was left out before the analysis; empty if nothing was."""
    first, *later = study.flow
    if not isinstance(study, Validation) and 0 < len(study.held_out) < len(study.results.data):
        later = later[:-1]  # Those that were only trained on still took part.
    reasons = [f"{count:,} ({why})" for stage in later for why, count in stage.left_out.items()]
    text = f"Of {first.rois:,} {first.title}, we left out {listed(reasons, 'and')}."
    return text * bool(reasons)


def _data(study: Study) -> Iterator[str]:
    if left_out := exclusions(study):
        yield left_out
    yield our_data(study).replace("The data", "The remaining data" if left_out else "The data", 1)
    if study.sites:
        sites = (
            f"{name} ({counted(rows.sum(), 'ROI')})" for name, rows in study.sites.members.items()
        )
        yield f"By {study.sites.title}, they were from {listed(sites, 'and')}."
    if not isinstance(study, Validation):
        yield training_methods.inputs(study.all_trials)
        yield training_methods.evaluation(study.all_trials)
        if len(study.held_out) < len(study.results.data):
            yield f"Results are on {_cases(study, study.held_out)}."
    elif own := [each.label for each in study.candidates if each.development]:
        ids = "" if study.results.config["data"]["ids_clash"] else "by patient id and "
        yield (
            f"The data were compared {ids}by picture with those that {listed(own, 'and')} had "
            "been trained on, and no patient who matched was analysed."
        )


def _models(study: Study) -> Iterator[str]:
    if not isinstance(study, Validation):
        yield training_methods.training(study, study.all_trials)
        yield training_methods.scoring(study.all_trials)
        return
    for each in study.candidates:
        if not each.development:
            yield f"The scores of {each.label} were computed elsewhere."
            continue
        run, trial = each.development
        members = run.members(trial)
        data = run.held_out if run.spares_test_split else run.results.data
        yield f"The model {each.label} was developed on {_cases(run, data)}."
        yield training_methods.inputs(members)
        yield training_methods.evaluation(members)
        yield training_methods.training(run, members)
        yield training_methods.scoring(members)
        count = len(trial.replicas)
        if trial is run.ensemble:  # Its members may differ by fold.
            count = sum(len(run.fold_members[fold]) for fold in trial.replicas["fold"])
        if count > 1:
            yield f"On the present data, the scores of its {count} models were averaged."


def _discrimination(study: Study) -> Iterator[str]:
    if isinstance(study, Validation) or all(trial.single_model for trial in study.trials):
        yield (
            "The AUC's 95% interval took patients as clusters (the clustered form of DeLong's "
            "variance), as all other intervals did. They describe the fitted models, and not the "
            "methods that made them."
        )
    else:
        yield (
            "The AUC was computed for each fold and seed and then averaged. Its 95% interval took "
            "patients as clusters (the clustered form of DeLong's variance), and added the "
            "variation between repeated trainings as the Obuchowski-Rockette model adds that "
            "between readers. All other intervals were made in the same way. They leave out the "
            "variation that another training set would bring."
        )
    if len(study.trials) > 1:
        yield "Models were compared in two-sided paired tests, with Holm's correction."
    if study.readings:
        yield (
            "Each reader was compared with the model on the ROIs that the reader had rated, in a "
            "two-sided paired test, and the two were combined by averaging their percentiles."
        )
    if study.subgroups:
        yield "Subgroup analyses were exploratory, and not corrected for their number."


def _decisions(study: Study) -> Iterator[str]:
    trials = study.with_ensemble(study.scored)
    yield thresholds(trials)
    if any(are_probabilities(trial.folds) for trial in trials):
        yield (
            "Calibration was assessed by the slope and the intercept of logistic regressions on "
            "the scores' log-odds, and by a curve over ten bins. Clinical use was assessed by net "
            "benefit, against a biopsy of every mass."
        )
    versions = {name for trial in trials for name in study.recalibrations(trial)}
    if RECALIBRATED in versions:
        yield "A logistic recalibration had been fitted on the training run's out-of-fold scores."
    if REFITTED in versions:
        yield (
            "A logistic recalibration on the present data was judged by "
            f"{REFIT_PARTS}-fold cross-validation by patient."
        )


def software(study: Study) -> str:
    names = {"mammojax": "mammojax", "jax": "JAX", "flax": "Flax", "optax": "Optax"}
    runs = [study]
    if isinstance(study, Validation):
        runs = [each.development[0] for each in study.candidates if each.development]
    versions = [run.results.config["versions"] for run in runs]
    used = [f"{title} {v[name]}" for name, title in names.items() for v in versions if name in v]
    return (
        f"Models were trained with {listed(used, 'and')}. " * bool(used)
        + "The analysis used mammojax."
    )
