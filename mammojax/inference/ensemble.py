"""The models of a workdir, with the preprocessing that they were trained with."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mammojax.analysis.metrics import THRESHOLD
from mammojax.analysis.saliency import evidence, heat_map, saliency_stage
from mammojax.data.intensity import to_input
from mammojax.errors import UserError
from mammojax.models.stages import Weights
from mammojax.results import load_results
from mammojax.study.checkpoints import restore_weights
from mammojax.study.stored import stored_trial
from mammojax.training.features import infer, view_chunks
from mammojax.training.model import Model
from mammojax.training.step import margin, probability


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Some replicas of one trial. A score is the mean probability over them and the views."""

    model: Model
    frozen: Weights
    replicas: list[Weights]
    intensity: str
    views: int
    data: dict[str, Any]  # as in config.json: whether synthetic, and how prepared
    trained_on: frozenset[str]  # the hashes of the pictures that any of the replicas has seen

    def score(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """The probability of malignancy of each grey ROI, as stored and of any size."""
        return self.score_inputs(self._inputs(images))

    def saliency(self, images: Iterable[np.ndarray], stage: str = "") -> np.ndarray:
        """Grad-CAM of each ROI for the class that it is called, from 0 to 1: [roi, size, size]."""
        index, pixels = saliency_stage(self.model, stage), self._inputs(images)
        return np.stack(list(self.heat_maps(pixels, self.score_inputs(pixels), index)))

    def score_inputs(self, pixels: np.ndarray) -> np.ndarray:
        """`score` for ROIs that are resized and scaled already. The prefix runs once for all."""
        model, scores = self.model, []
        prefix, suffix = model.stages[: model.prefix], model.stages[model.prefix :]
        for chunk in view_chunks(pixels, self.views, model, "Scoring"):
            x = infer(prefix, self.frozen, chunk)
            margins = [margin(infer(suffix, self.frozen | own, x)) for own in self.replicas]
            scores.append(probability(np.array(margins)).mean(axis=0))
        by_view = np.concatenate(scores)[: len(pixels) * self.views]
        return by_view.reshape(-1, self.views).mean(axis=1)

    def heat_maps(self, pixels: np.ndarray, scores: np.ndarray, stage: int) -> Iterator[np.ndarray]:
        maps = evidence(self.model, self.frozen, self.replicas, pixels, stage, self.views)
        for signed, score in zip(maps, scores, strict=True):
            yield heat_map(signed, score >= THRESHOLD, self.model.size)

    def _inputs(self, images: Iterable[np.ndarray]) -> np.ndarray:
        arrays = [np.asarray(image) for image in images]
        if not arrays or not all(a.ndim == 2 and a.size and np.isfinite(a).all() for a in arrays):
            raise UserError("Give a list of grey images: arrays of finite values, rows by columns.")
        return np.stack([to_input(array, self.model.size, self.intensity) for array in arrays])


def load_model(
    workdir: str | Path,
    trial: str | None = None,
    fold: str | int | None = None,
    seed: int | None = None,
) -> Ensemble:
    """All of a trial's replicas, or those of one fold or seed. Only a study needs `trial`."""
    workdir = Path(workdir).expanduser()
    results = load_results(workdir)
    stored = stored_trial(workdir, results, trial, fold, seed)
    return Ensemble(
        stored.model,
        jax.device_put(stored.frozen()),
        [jax.device_put(restore_weights(path)) for path in stored.checkpoints.values()],
        stored.settings["data.intensity"],
        stored.settings["eval.views"],
        results.config["data"],
        frozenset(stored.seen["picture"]),
    )
