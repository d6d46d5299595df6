"""The models of a workdir, with the preprocessing that they were trained with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from mammojax.analysis.decisions import Rule
from mammojax.analysis.study import Study
from mammojax.config.loading import Config, as_config
from mammojax.config.trials import ENSEMBLE
from mammojax.data.screening import inputs_of_arrays
from mammojax.data.seen import Seen, seen_by_any
from mammojax.errors import UserError, unknown
from mammojax.inference.members import Member, score_members
from mammojax.models.stages import Weights
from mammojax.results import load_results
from mammojax.study.checkpoints import restore_weights
from mammojax.study.own_code import stored_model
from mammojax.study.stored import StoredTrial, stored_trial
from mammojax.terminal import progress
from mammojax.training.compilations import kept_compilations
from mammojax.training.covariates import Covariates, read_covariates
from mammojax.training.saliency import evidence, heat_map, saliency_stage


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A score is the mean probability over all replicas of the members, and the views.

    `inputs` has the same ROIs once for each member, at its size and intensity.
    """

    members: list[Member]
    data: dict[str, Any]  # as in config.json: whether synthetic, and how prepared
    seen: Seen  # the patients and pictures that any of the replicas has learnt from
    rule: Rule  # its threshold and recalibration, which only those patients had a say in

    def score(self, images: Iterable[np.ndarray], covariates: Any = None) -> np.ndarray:
        """Each ROI's probability of malignancy.

        Args:
            images: Grey ROIs as stored, each `[height, width]` of any size. They are resized and
                scaled as in training.
            covariates: For a run with `model.covariates`: those columns, as a data frame or as in
                `{"age": [54, 61]}`.

        Returns:
            Numbers from 0 to 1, `[roi]`.

        Example:
            >>> model.score(images).shape
            (24,)
        """
        return self.score_inputs(self._inputs(images), covariates)

    def embed(self, images: Iterable[np.ndarray], stage: str = "") -> np.ndarray:
        """Each ROI's features, averaged over positions and views.

        Where the stage was trained, each replica has features of its own, and they stand side by
        side, as do those of an ensemble's members. For one set, load a single `fold` and `seed`.

        Args:
            images: As for `score`.
            stage: Whose output to take. The default is the stage that feeds the head.

        Returns:
            `[roi, feature]`.

        Example:
            >>> model.embed(images, "layer3").shape
            (24, ...)
        """
        inputs = self._inputs(images)
        with kept_compilations(), progress("Features", sum(map(len, inputs))) as advance:
            each = [m.embed(x, stage, advance) for m, x in zip(self.members, inputs, strict=True)]
        return np.concatenate(each, axis=1)

    def saliency(
        self, images: Iterable[np.ndarray], stage: str = "", covariates: Any = None
    ) -> np.ndarray:
        """Grad-CAM maps, which show where the evidence for each ROI's call lies.

        Args:
            images, covariates: As for `score`.
            stage: Whose evidence to show. The default is the deepest with a map of at least 4 x 4.

        Returns:
            `[roi, size, size]` at the model's input size, each map scaled from 0 to 1.

        Example:
            >>> model.saliency(images).shape
            (24, 64, 64)
        """
        stages, inputs = self.saliency_stages(stage), self._inputs(images)
        return np.stack(list(self.heat_maps(inputs, self.score_inputs(inputs, covariates), stages)))

    def covariates_of(self, table: Any, rois: int) -> list[Covariates]:
        """Each member's, from a table with a row for each ROI."""
        table = pd.DataFrame(index=range(rois)) if table is None else pd.DataFrame(table)
        if len(table) != rois:
            raise UserError(f"There are {rois} images and {len(table)} rows of covariates.")
        return [read_covariates(table, member.covariates) for member in self.members]

    def score_inputs(self, inputs: Sequence[np.ndarray], covariates: Any = None) -> np.ndarray:
        scores = score_members(self.members, inputs, self.covariates_of(covariates, len(inputs[0])))
        return np.average(scores, axis=0, weights=[len(m.replicas) for m in self.members])

    def saliency_stages(self, name: str) -> list[int]:
        return [saliency_stage(member.model, name) for member in self.members]

    def heat_maps(
        self, inputs: Sequence[np.ndarray], scores: np.ndarray, stages: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """At the first member's size."""
        with kept_compilations(), progress("Grad-CAM", sum(map(len, inputs))) as advance:
            maps = [
                len(m.replicas)
                * evidence(m.model, m.frozen, m.replicas, x, stage, m.views, advance)
                for m, x, stage in zip(self.members, inputs, stages, strict=True)
            ]
        for score, *own in zip(scores, *maps, strict=True):
            yield heat_map(own, score >= self.rule.threshold, self.members[0].model.size)

    def _inputs(self, images: Iterable[np.ndarray]) -> list[np.ndarray]:
        forms = [(member.model.size, member.intensity) for member in self.members]
        distinct = list(dict.fromkeys(forms))
        inputs = inputs_of_arrays(images, distinct, self.data["preparation"])
        return [inputs[distinct.index(form)] for form in forms]


def load_model(
    workdir: str | Path,
    trial: str | None = None,
    fold: str | int | None = None,
    seed: int | None = None,
    config: Config | None = None,
) -> Ensemble:
    """Loads a finished run's model, ready to score new ROIs.

    Args:
        workdir: A finished run.
        trial: Which trial, if the run has several and no ensemble.
        fold, seed: Take only these replicas. The default is to average all of them.
        config: For a run with your own network or head: the config, or its file, that defines
            them. It supplies only that code; all settings come from the workdir.

    Returns:
        A model with the methods `score`, `embed` and `saliency`.

    Example:
        >>> model = mammojax.load_model("runs/mine")
        >>> images = mammojax.read_rois("new-masses").pixels
    """
    workdir = Path(workdir).expanduser()
    results = load_results(workdir)
    study = Study(results)
    whole = bool(results.config.get("ensemble")) and trial in (None, ENSEMBLE)
    named = _ensemble_folds(study, workdir, fold) if whole else {trial: None}
    trials = [stored_trial(workdir, results, name, fold, seed, named[name]) for name in named]
    code = None if config is None else as_config(config)
    members = [
        Member(
            stored_model(workdir, stored.entry, code),
            frozen,
            [jax.device_put(restore_weights(path)) for path in stored.checkpoints.values()],
            stored.settings.data.intensity,
            stored.settings.eval.views,
            stored.entry.get("inputs"),
            stored.settings.model.covariates,
        )
        for stored, frozen in zip(trials, _frozen_weights(trials), strict=True)
    ]
    rule = study.rule_for_new_data(ENSEMBLE if whole else trials[0].entry["name"], fold)
    return Ensemble(members, results.config["data"], seen_by_any(t.seen for t in trials), rule)


def _frozen_weights(trials: Sequence[StoredTrial]) -> list[Weights]:
    """Each trial's. Equal values become one array, by which members know what they share."""
    known: dict[str, list[jax.Array]] = defaultdict(list)

    def shared(path: str, value: np.ndarray) -> jax.Array:
        if (same := next((k for k in known[path] if np.array_equal(k, value)), None)) is None:
            known[path].append(same := jax.device_put(value))
        return same

    distinct = {trial.frozen_checkpoint: trial for trial in trials}
    read = {at: {p: shared(p, w) for p, w in t.frozen().items()} for at, t in distinct.items()}
    return [read[trial.frozen_checkpoint] for trial in trials]


def _ensemble_folds(study: Study, workdir: Path, fold: str | int | None) -> dict[Any, Any]:
    """Each member of a run's ensemble, with the folds in which it is one: all, or only `fold`."""
    if not (members := study.fold_members):
        raise UserError(
            f"{workdir} lacks members of its ensemble. Finish the run, or name a trial."
        )
    if fold is not None and str(fold) not in members:
        raise unknown("fold", fold, members)
    wanted = members if fold is None else [str(fold)]
    names = study.results.config["ensemble"]
    return {name: own for name in names if (own := [f for f in wanted if name in members[f]])}
