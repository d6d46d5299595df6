"""How some trials were trained, in the words of a methods section. "Or" joins differing values."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mammojax.analysis.rates import rate_name
from mammojax.analysis.study import Study
from mammojax.analysis.subgroups import manifest_columns
from mammojax.analysis.trials import TrialResult
from mammojax.config.code import own_name
from mammojax.config.settings import Settings
from mammojax.data.tables import column_name
from mammojax.figures.wording import counted, listed

Trials = Sequence[TrialResult]
_LOSSES = {"cross_entropy": "cross-entropy", "generalised": "generalised cross-entropy (q = 0.7)"}
_INTENSITIES = {
    "roi": "stretched to each ROI's own range",
    "raw": "used as stored",
    "depth": "scaled from the full range of each ROI's bit depth",
}
# Each phrase appears if its value is set.
_HEADS: dict[str, Callable[[Settings], Any]] = {
    "the authors' own module {}": lambda s: own_name(s.model.head),
    "fed from stage {}": lambda s: s.model.tap,
}
_OPTIONS: dict[str, Callable[[Settings], Any]] = {
    "batch normalisation added to any trainable hidden layers that lack it": lambda s: (
        s.model.batch_norm
    ),
    "the network's auxiliary classifiers": lambda s: s.model.auxiliary,
    "the weights matching {} frozen too": lambda s: ", ".join(s.model.frozen_paths),
    "a decoupled weight decay of {} on the kernels": lambda s: s.train.weight_decay,
    "the gradient clipped to a norm of {}": lambda s: s.train.clip_norm,
    "the learning rate multiplied by {} for each stage back from the head": lambda s: (
        s.train.stage_decay != 1 and str(s.train.stage_decay)
    ),
    "both classes weighted equally": lambda s: s.train.class_weights,
    "a learning rate that rose over one epoch and fell to 0 along a cosine": lambda s: (
        s.train.schedule == "cosine"
    ),
    "its final weights averaged over the epochs from epoch {} on": lambda s: s.train.average_from,
    "a share of {} of the training patients, drawn for each seed": lambda s: (
        s.data.train_fraction % 1
    ),
}


def _either(trials: Trials, phrase: Callable[[Settings], Any]) -> str:
    return listed(phrase(trial.settings) for trial in trials)


def inputs(trials: Trials) -> str:
    def intensity(settings: Settings) -> str:
        value = settings.data.intensity
        return (
            _INTENSITIES.get(value) or f"scaled from the fixed range {value.replace(':', ' to ')}"
        )

    sizes = listed(trial.spec["size"] for trial in trials)
    return f"Inputs were {sizes} pixels square, with grey values {_either(trials, intensity)}."


def evaluation(trials: Trials) -> str:
    def split(settings: Settings) -> str:
        cv = f"stratified {settings.split.folds}-fold cross-validation by patient"
        return {
            "cv": cv,
            "train_cv": f"{cv} within the data set's own training set",
            "holdout": "the data set's own training and test sets, which share no patient",
            "column": f"holding out each {settings.split.column} in turn, with no patient in two",
            "halves": "training on each of two stratified random halves of the patients in turn",
        }[settings.split.kind]

    seeds = listed(sorted(trial.spec["seeds"] for trial in trials))
    anew = any(trial.settings.split.kind == "halves" for trial in trials)
    how = ", each of which drew its own halves" if anew else " on the same split"
    repeats = "1 seed" if seeds == "1" else f"{seeds} seeds{how}"
    return f"Evaluation was by {_either(trials, split)}, with {repeats}."


def scoring(trials: Trials) -> str:
    def views(settings: Settings) -> str:
        count = settings.eval.views
        kinds = "flips and rotations" if count == 8 else "rotations"
        return "taken from one view" if count == 1 else f"the mean over {count} {kinds}"

    return f"A model's score for an ROI was {_either(trials, views)}."


def network(trials: Trials) -> str:
    depths = {t.spec["depth"] if t.spec["frozen_stages"] else "": None for t in trials}
    frozen = [f"stages frozen up to {listed(filter(None, depths))}"] if any(depths) else []
    frozen = ["no stage frozen"] * ("" in depths) + frozen
    names = (
        f"the authors' own network {t.network}" if own_name(t.settings.model.name) else t.network
        for t in trials
    )
    text = (
        f"{listed(names, 'and')} started from {listed(map(_start, trials))}, with {listed(frozen)}."
    )
    for phrase, value_of in _HEADS.items():
        if values := [value for trial in trials if (value := value_of(trial.settings))]:
            which = "The head" if len(values) == len(trials) else "In some trials, the head"
            text += f" {which} was {phrase.format(listed(values))}."
    return text[0].upper() + text[1:] if text.startswith("the ") else text


def _start(trial: TrialResult) -> str:
    model = trial.settings.model
    if model.weights == "random":
        own = own_name(model.name)
        return "its modules' own random weights" if own else "random (Glorot) weights"
    if trial.from_earlier_run:
        return f"the weights of an earlier run ({model.weights.removeprefix('run ')})"
    if model.weights != "imagenet":
        source = f"the weight {model.weights}"
    elif "/" in model.name:
        source = "its published weights"  # The hub's are of many kinds.
    else:
        source = (
            "self-supervised weights" if model.name.startswith("dinov2") else "ImageNet weights"
        )
    return source + " with new dense layers" * (model.dense == "replace")


def training(study: Study, trials: Trials) -> str:
    """`trials` are all of the study's, or the members of one of its results."""
    solved = [trial for trial in trials if trial.settings.train.solve]
    trained = [trial for trial in trials if trial.settings.train.epochs and trial not in solved]
    sentences = [network(trials), *_solving(solved, len(solved) == len(trials))]
    sentences += [*(_fitting(trained) if trained else ()), *_columns(study, trials)]
    if untrained := [trial.label for trial in trials if trial not in (*trained, *solved)]:
        sentences.append(f"For {listed(untrained, 'and')}, the starting weights were not trained.")
    return " ".join([*sentences, *_corruption(trials), *_choices(study, trials)])


def _solving(trials: Trials, every: bool) -> Iterator[str]:
    if trials:
        balanced = any(trial.settings.train.class_weights for trial in trials)
        yield (
            f"{'Each' if every else 'Where no stage was trained, the'} head was a logistic "
            "regression on the standardised mean features of an ROI's views"
            f"{', with both classes weighted equally' * balanced}, solved to convergence. Its "
            "ridge penalty was chosen on folds within the training patients."
        )


def _columns(study: Study, trials: Trials) -> Iterator[str]:
    def named(columns: list[str]) -> str:
        titles = manifest_columns(study.results.data)
        return listed((titles.get(column_name(name), "another column") for name in columns), "and")

    if columns := [name for trial in trials for name in trial.settings.model.covariates]:
        every = all(trial.settings.model.covariates for trial in trials)
        yield (
            f"{'The' if every else 'In some trials, the'} head also took {named(columns)}, "
            "standardised on the training ROIs, with their mean for a missing value."
        )
    if columns := [name for trial in trials for name in trial.settings.train.targets]:
        yield (
            f"{'The' if all(t.settings.train.targets for t in trials) else 'In some trials, the'} "
            "training target was the mean of the label and of what a linear model, fitted on the "
            f"training ROIs, made of {named(columns)}. Scoring needed no such target."
        )


def _fitting(trials: Trials) -> Iterator[str]:
    yield (
        f"Training minimised {_either(trials, _loss)} with {_either(trials, _optimiser)} (learning "
        f"rate {_either(trials, lambda s: rate_name(s.train.learning_rate))}; batches of "
        f"{_either(trials, lambda s: s.train.batch_size)}; "
        f"{_either(trials, lambda s: s.train.precision)})."
    )
    yield f"It was set to run {_either(trials, _stop)}."
    yield from _endings(trials)
    yield f"Each epoch showed each training ROI once, {_either(trials, _augmentation)}."
    for phrase, value_of in _OPTIONS.items():
        if values := [value for trial in trials if (value := value_of(trial.settings))]:
            who = "Training" if len(values) == len(trials) else "Some trials"
            yield f"{who} had {phrase.format(listed(values))}."


def _loss(settings: Settings) -> str:
    own = own_name(settings.train.loss)
    return f"the authors' own loss {own}" if own else _LOSSES[str(settings.train.loss)]


def _optimiser(settings: Settings) -> str:
    if own := own_name(name := settings.train.optimizer):
        return f"the authors' own optimiser {own}"
    return "Adam" if name == "adam" else f"Optax's {name}"


def _stop(settings: Settings) -> str:
    train, limit = settings.train, counted(settings.train.epochs, "epoch")
    return {
        "never": f"for {limit}",
        "plateau": f"for at most {limit}, or until the training AUC stopped rising",
        "early": (
            f"for at most {limit}, or until the AUC of a validation set "
            f"({settings.split.validation:.0%} of the training patients) had not risen for "
            f"{counted(train.patience, 'epoch')}, keeping the best epoch's weights"
        ),
    }[train.stop]


def _endings(trials: Trials) -> Iterator[str]:
    """What really ended the replicas that had a stopping rule."""
    ruled = [trial for trial in trials if trial.settings.train.stop != "never"]
    reasons = Counter(reason for trial in ruled for reason in trial.replicas["stop_reason"])
    if total := reasons.total():
        limit = reasons["limit"]
        met = f"{total - limit:,}" if total > limit else "none"
        rest = f", and {limit:,} ran to the limit" * bool(limit)
        yield f"Of {counted(total, 'model')}, {met} met that rule{rest}."
    if diverged := sum(trial.diverged for trial in trials):
        yield f"Training diverged for {counted(diverged, 'model')}, which no result includes."


def _augmentation(settings: Settings) -> str:
    own = own_name(settings.augment.function)
    ways = ["at a fresh random angle and flip"] * settings.augment.online
    if strength := settings.augment.scanner:
        ways.append(
            "at a random scale, position, blur, gamma, contrast, brightness and noise "
            f"(strength {strength:g})"
        )
    ways += [f"through the authors' own augmentation {own}"] * bool(own)
    if ways:
        return " and then ".join(ways)
    return "in one of ten fixed views (eight flips and right-angle rotations, and two crops)"


def _corruption(trials: Trials) -> Iterator[str]:
    if any(trial.corruption[1] for trial in trials):
        probabilities = _either(trials, lambda settings: format(settings.corrupt.labels, "g"))
        yield f"Training labels were flipped with probability {probabilities}."
    if shuffles := [trial.corruption[0] for trial in trials if trial.corruption[0]]:
        ways = {"fixed": "one permutation for all ROIs", "random": "a permutation for each ROI"}
        yield f"Where pixels were shuffled, it was by {listed(map(ways.get, shuffles))}."
    if not all(trial.clean for trial in trials):
        yield "Held-out ROIs were never corrupted."


def _choices(study: Study, trials: Trials) -> Iterator[str]:
    members = study.members(study.ensemble) if study.ensemble else []
    if members and {*members} <= {*trials} and study.chooses_members:
        rivals = [trial for trial in study.all_trials if trial.spec.get("inner_folds")]
        always = [trial.label for trial in members if trial not in rivals]
        beside = f", together with {listed(always, 'and')}" if always else ""
        count = min(len(rivals), study.results.config["ensemble_size"])
        yield (
            f"In each fold, the ensemble averaged {count} of {len(rivals)} candidates{beside}. "
            "They were added one at a time by their AUC in "
            f"{listed(trial.spec['inner_folds'] for trial in rivals)}-fold cross-validation within "
            "the training patients."
        )
    elif members and {*members} <= {*trials}:
        yield f"The ensemble's score was the mean of {listed((t.label for t in members), 'and')}."
    if len(trials) < len(study.all_trials):
        return
    if len(study.trials) < len(trials):
        yield "In each fold, the learning rate was chosen by validation AUC."
    if study.selections:
        inner = listed(filter(None, (trial.spec.get("inner_folds") for trial in trials)))
        yield (
            f"For the selected result, each fold took the trial with the best mean AUC in {inner}-"
            "fold cross-validation within its own training patients."
        )
