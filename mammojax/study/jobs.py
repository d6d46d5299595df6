"""Resolves trials into data, models and folds. Every bad input is found here, before training."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from mammojax.config.code import blamed
from mammojax.config.defaults import default_config
from mammojax.config.keys import flatten
from mammojax.config.settings import SplitSettings
from mammojax.config.trials import Trial, expand_trials
from mammojax.data.rois import Rois, list_rois
from mammojax.data.seen import Seen
from mammojax.data.splits import Fold, make_folds, with_validation
from mammojax.errors import UserError
from mammojax.models.network import architecture_of, needs_pretrained_size, network_of
from mammojax.models.stages import Weights
from mammojax.storage import digest
from mammojax.study.earlier import earlier_run, earlier_weights, inherit
from mammojax.study.own_code import code_key
from mammojax.study.provenance import RoiLoader, refuse_seen, report_data
from mammojax.study.workdir import stored_run
from mammojax.training.covariates import read_covariates
from mammojax.training.job import Job
from mammojax.training.model import build_model, load_weights, pretrained_paths
from mammojax.training.recipe import Recipe, make_recipe
from mammojax.training.targets import target_cells, target_columns

Folds = list[tuple[Fold, np.ndarray]]


def with_sweep(config: ConfigDict) -> ConfigDict:
    """The config, with the trials that its `sweep` gives for the data if that is a function."""
    if not callable(config.sweep):
        return config
    settings = expand_trials(config)[0].settings
    table, settled = list_rois(settings.data), default_config()
    with blamed("sweep", "Write sweep(settings, table), and return one mapping for each trial."):
        points = tuple(config.sweep(settings, table))
    settled.update_from_flattened_dict(flatten(config) | {"sweep": points})
    return settled


def resolve_jobs(trials: Sequence[Trial], workdir: Path | None = None) -> list[Job]:
    """Trials share the decoded data, the folds and the weights that they have in common.

    A `workdir` that holds a run on these data keeps its folds, and its keys for the same code.
    """
    stored, load = stored_run(workdir) if workdir else None, RoiLoader(workdir)
    recognise = functools.cache(Seen.recognise)
    splits: dict[SplitSettings, list[Fold]] = {}
    starts: dict[tuple[object, ...], tuple[Weights, str, Seen]] = {}

    def folds_of(trial: Trial, rois: Rois) -> Folds:
        split = trial.settings.split
        if split not in splits:
            splits[split] = make_folds(rois, split)
            report_data(rois, splits[split])
        return with_validation(rois, splits[split], trial.settings)

    def job_of(trial: Trial, rois: Rois, recipe: Recipe, folds: Folds) -> Job:
        wanted, model = trial.settings.model, recipe.model
        run = earlier_run(wanted.weights)
        alike = (
            wanted.name,
            wanted.weights,
            wanted.head,
            model if run else pretrained_paths(model),
        )
        if alike not in starts:
            weights, seen = (
                earlier_weights(*run, wanted, model)
                if run
                else (load_weights(model, wanted), Seen())
            )
            starts[alike] = weights, digest(weights) if weights else "random", seen
        job = Job(trial, rois, recipe, folds, *starts[alike])
        if run:
            known = recognise(job.seen, rois, trial.settings.data.ids_clash)
            refuse_seen(known, wanted.weights, rois, [fold for fold, _ in folds])
        return replace(job, code_key=code_key(job, stored["trials"] if stored else []))

    # The cheap checks of all trials come before the first download.
    checked = []
    for trial in map(inherit, trials):
        rois = _rois_at_needed_size(trial, load)
        trial = _with_target_columns(trial, rois)
        recipe = make_recipe(trial.settings, build_model(trial.settings, rois.pixels.shape[-1]))
        target_cells(rois.table, trial.settings.train.targets)  # these two refuse a bad column
        read_covariates(rois.table, trial.settings.model.covariates)
        checked.append((trial, rois, recipe, folds_of(trial, rois)))
    return [job_of(*parts) for parts in checked]


def _with_target_columns(trial: Trial, rois: Rois) -> Trial:
    train = trial.settings.train
    train = replace(train, targets=target_columns(rois.table, train.targets))
    return replace(trial, settings=replace(trial.settings, train=train))


def _rois_at_needed_size(trial: Trial, load: RoiLoader) -> Rois:
    """Pretrained dense layers fit one input size only. Random ones take any that is asked for."""
    data, model = trial.settings.data, trial.settings.model
    architecture = architecture_of(model.name)
    # An earlier run's dense layers fit its own size, which this trial has inherited.
    free = (model.weights == "random" or earlier_run(model.weights)) and data.size
    if needs_pretrained_size(network_of(model)) and not free:
        data = replace(data, size=architecture.size)
    rois = load(data, architecture.size)
    if (size := rois.pixels.shape[-1]) < architecture.smallest:
        raise UserError(
            f"The input is {size} px, and {model.name} needs at least {architecture.smallest}. "
            f"Set data.size={architecture.smallest} or more."
        )
    return rois
