"""Gives the gallery what only a running study has: pixels, their shuffles, and Grad-CAM."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mammojax.analysis.study import Study
from mammojax.analysis.trials import TrialResult
from mammojax.config.trials import ENSEMBLE
from mammojax.data.corruption import shuffle_pixels
from mammojax.figures.gallery import write_gallery
from mammojax.results import load_results
from mammojax.study.checkpoints import checkpoint_path, restore_weights
from mammojax.training.job import Job, replica_key
from mammojax.training.saliency import evidence, heat_map, map_sides, saliency_stage


def illustrate(workdir: Path, jobs: Sequence[Job]) -> None:
    study, rois = Study(load_results(workdir)), jobs[0].rois
    frozen = functools.cache(Job.frozen_weights)

    def shuffled(kind: str, rows: np.ndarray) -> np.ndarray:
        return shuffle_pixels(rois.pixels[rows], rois.table["roi"].iloc[rows], kind)

    def explain(trial: TrialResult, cases: pd.DataFrame) -> tuple[dict[int, np.ndarray], str]:
        whole = trial.name == ENSEMBLE and study.ensemble
        first_seeds = {fold.name: int(fold.seeds[0]) for fold in trial.folds}
        if trial.halved:
            first_seeds = dict.fromkeys(trial.spec["folds"], *first_seeds.values())
        members = study.fold_members if whole else {fold: [trial.name] for fold in first_seeds}
        wanted = [
            (job, fold, checkpoint_path(workdir, replica_key(job.key, fold, seed)))
            for fold, seed in first_seeds.items()
            for job in jobs
            if job.trial.name in members[fold]
        ]
        complete = len(wanted) == sum(len(members[fold]) for fold in first_seeds)
        if not complete or not all(path.exists() for _, _, path in wanted):
            return {}, "For Grad-CAM, run that trial with checkpoint.keep=all."
        if not all(map_sides(job.model) for job, _, _ in wanted):
            return {}, "No stage has a square map for Grad-CAM."
        maps, stages = defaultdict(list), []
        for job, fold, path in wanted:
            rows = cases.index[cases["fold"] == fold]
            stage = saliency_stage(job.model, job.settings.gallery.stage)
            stages.append(job.model.stages[stage].name)
            if len(rows):
                weights, views = (frozen(job), [restore_weights(path)]), job.settings.eval.views
                found = evidence(job.model, *weights, job.rois.pixels[rows], stage, views)
                for row, each in zip(rows, found, strict=True):
                    maps[row].append(each)
        size = rois.pixels.shape[-1]
        heat = {row: heat_map(maps[row], call, size) for row, call in cases["call"].items()}
        return heat, (
            f"Orange marks the evidence for the call at stage {', '.join(dict.fromkeys(stages))}, "
            "in the first seed's model that held the ROI out."
        )

    corrupted = any(trial.settings.corrupt.pixels != "none" for trial in study.all_trials)
    write_gallery(study, workdir, rois.pixels, shuffled if corrupted else None, explain)
