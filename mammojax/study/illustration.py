"""Gives the gallery what only a running study has: pixels, their shuffles, and Grad-CAM."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mammojax.analysis.metrics import THRESHOLD
from mammojax.analysis.saliency import evidence, heat_map, saliency_stage
from mammojax.analysis.trials import Trial
from mammojax.data.corruption import shuffle_pixels
from mammojax.figures.gallery import write_gallery
from mammojax.results import load_results
from mammojax.study.checkpoints import checkpoint_path, restore_weights
from mammojax.study.jobs import Job
from mammojax.study.stored import replica_key


def illustrate(workdir: Path, jobs: Sequence[Job]) -> None:
    results, rois = load_results(workdir), jobs[0].rois

    def shuffled(kind: str, rows: np.ndarray) -> np.ndarray:
        return shuffle_pixels(rois.pixels[rows], rois.table["roi"].iloc[rows], kind)

    def explain(trial: Trial, cases: pd.DataFrame) -> tuple[dict[int, np.ndarray], str]:
        job = next((job for job in jobs if job.key == trial.spec["key"]), None)
        keys = {
            f.name: replica_key(trial.spec["key"], f.name, int(f.seeds[0])) for f in trial.folds
        }
        paths = {fold: checkpoint_path(workdir, key) for fold, key in keys.items()}
        if job is None or not all(path.exists() for path in paths.values()):
            return {}, "For Grad-CAM, run that trial with checkpoint.keep=all."
        model, config = job.model, job.trial.config
        stage, frozen = saliency_stage(model, config.gallery.stage), job.start.frozen(model)
        heat = {}
        for fold, part in cases.groupby("fold"):
            own, pixels = [restore_weights(paths[fold])], job.rois.pixels[part.index]
            maps = evidence(model, frozen, own, pixels, stage, config.eval.views)
            for row, signed, score in zip(part.index, maps, part["score"], strict=True):
                heat[row] = heat_map(signed, score >= THRESHOLD, rois.pixels.shape[-1])
        return heat, (
            f"Orange marks the evidence for the call at stage {model.stages[stage].name}, in the "
            "first seed's model that held the ROI out."
        )

    corrupted = any(t["settings"]["corrupt.pixels"] != "none" for t in results.config["trials"])
    write_gallery(results, workdir, rois.pixels, shuffled if corrupted else None, explain)
