"""A trial with all that it needs, and its replicas: one for each fold and seed."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mammojax.config.settings import Settings
from mammojax.config.trials import Trial
from mammojax.data.corruption import flip_labels
from mammojax.data.rois import Rois
from mammojax.data.seen import Seen
from mammojax.data.splits import Fold, halves, inner_folds, training_subset, with_validation
from mammojax.models.stages import Weights
from mammojax.storage import digest
from mammojax.training.covariates import Covariates, fit_scaling, read_covariates, scaled
from mammojax.training.model import Model, starting_weights
from mammojax.training.optimizer import Values, numeric_settings
from mammojax.training.recipe import Recipe, own_stages
from mammojax.training.targets import soft_labels, target_cells


@dataclass(frozen=True, eq=False)
class Job:
    trial: Trial
    rois: Rois
    recipe: Recipe
    folds: list[tuple[Fold, np.ndarray]]  # the first seed's, each with its validation ROIs
    pretrained: Weights  # what they lack is drawn
    weights_key: str  # their hash, or `random`
    seen: Seen = field(default_factory=Seen)  # by an earlier run that gave those weights
    code_key: str = ""  # the hash of the user's code, if there is any

    @property
    def settings(self) -> Settings:
        return self.trial.settings

    @property
    def model(self) -> Model:
        return self.recipe.model

    @functools.cached_property
    def target_cells(self) -> pd.DataFrame:
        return target_cells(self.rois.table, self.settings.train.targets)

    @functools.cached_property
    def covariates(self) -> Covariates:
        return read_covariates(self.rois.table, self.settings.model.covariates)

    @functools.cached_property
    def split_key(self) -> str:
        return digest([(fold.name, fold.test.tolist()) for fold, _ in self.folds])

    @functools.cached_property
    def settings_key(self) -> str:
        """A hash of settings, data and weights, free of paths, versions and names."""
        resolved = self.trial.hashed(self.weights_key, self.model.size, self.rois.intensity)
        cells: list[Any] = (
            [self.target_cells.to_numpy().tolist()] if self.settings.train.targets else []
        )
        cells += [self.covariates] if self.settings.model.covariates else []
        return digest(resolved, self.rois.identity, self.split_key, *cells)

    @property
    def key(self) -> str:
        return digest(self.settings_key, self.code_key) if self.code_key else self.settings_key

    @functools.cached_property
    def frozen_checkpoint(self) -> str:
        """The name of the frozen weights, which trials may share; empty if there are none."""
        frozen, code = self.model.frozen_after(), own_stages(self.model) and self.code_key
        return f"frozen-{digest(self.weights_key, frozen, *filter(None, [code]))}" * bool(frozen)

    def frozen_weights(self) -> Weights:
        """All replicas share these, so random ones are the same for every seed."""
        return starting_weights(self.model, self.pretrained, self.model.frozen_after(), 0)

    @functools.cached_property
    def replicas(self) -> list[Replica]:
        settings, replicas = self.settings, []
        for seed, (whole, validation) in self._seeds_and_folds():
            fold = training_subset(self.rois, whole, settings.data.train_fraction, seed)
            replicas.append(Replica(self, fold, validation, seed))
            if count := settings.select.folds:
                inner = inner_folds(self.rois, fold, count, settings.split.seed)
                for part, name in zip(inner, inner_names(count), strict=True):
                    replicas.append(Replica(self, part, validation, seed, name))
        return replicas

    def _seeds_and_folds(self) -> Iterator[tuple[int, tuple[Fold, np.ndarray]]]:
        rois, settings, seeds = self.rois, self.settings, range(self.settings.seeds)
        if settings.split.kind != "halves":
            return ((seed, fold) for seed in seeds for fold in self.folds)
        pairs = enumerate(halves(rois, settings.split, seeds))
        return ((s, fold) for s, pair in pairs for fold in with_validation(rois, pair, settings, s))


@dataclass(frozen=True, eq=False)
class Replica:
    """One training."""

    job: Job
    fold: Fold  # its `train` holds no validation ROI
    validation: np.ndarray
    seed: int
    inner: str = ""  # which inner fold of `fold.name` it holds out, if it only serves a choice

    @property
    def settings(self) -> Settings:
        return self.job.settings

    @functools.cached_property
    def key(self) -> str:
        return replica_key(self.job.key, self.fold.name, self.seed, self.inner)

    @property
    def studies_memorisation(self) -> bool:
        return self.settings.split.kind == "halves" and not self.inner

    @property
    def scored(self) -> np.ndarray:
        """The held-out rows, and after them the training rows if the two are to be compared."""
        fold = self.fold
        return np.concatenate([fold.test, fold.train]) if self.studies_memorisation else fold.test

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """Of all ROIs, as training sees them. An inner fold's held-out ones stay corrupted."""
        table, chance = self.job.rois.table, self.settings.corrupt.labels
        truth = table["label"].to_numpy(np.int8)
        labels = flip_labels(truth, table["roi"].tolist(), chance, self.seed, self.fold.name).copy()
        if not self.inner:
            labels[self.fold.test] = truth[self.fold.test]
        return labels

    @functools.cached_property
    def targets(self) -> np.ndarray:
        """What it learns for each ROI, from 0 to 1: the label, softened by `train.targets`."""
        if not self.settings.train.targets:
            return self.labels
        targets, rows = self.labels.astype(np.float32), self.fold.train
        targets[rows] = soft_labels(self.job.target_cells.iloc[rows], self.labels[rows])
        return targets

    @functools.cached_property
    def scaling(self) -> Weights:
        """Of the covariates, by the training rows; empty if there are none."""
        return fit_scaling(self.job.covariates[self.fold.train]) if self.job.covariates.size else {}

    def covariates(self, rows: np.ndarray) -> np.ndarray:
        """As the head takes them, with a last axis of columns."""
        values = self.job.covariates[rows]
        return scaled(values, self.scaling) if self.scaling else values

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.fold.train) / self.settings.train.batch_size)

    @property
    def values(self) -> Values:
        labels = self.labels[self.fold.train]
        return numeric_settings(self.settings.train, labels, self.steps_per_epoch)

    def starting_weights(self) -> Weights:
        """Of the weights that change."""
        model = self.job.model
        return starting_weights(model, self.job.pretrained, model.changing, self.seed)


def replica_key(trial_key: str, fold: str, seed: int, inner: str = "") -> str:
    return digest(trial_key, fold, seed, *filter(None, [inner]))


def inner_names(count: int) -> list[str]:
    return [f"{number + 1} of {count}" for number in range(count)]
