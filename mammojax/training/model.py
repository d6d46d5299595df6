"""A network made ready for one trial: its stages, input size and what is frozen."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp

from mammojax.errors import unknown
from mammojax.models.architectures import find_architecture
from mammojax.models.network import HEAD, build_network
from mammojax.models.outline import Outline, outline
from mammojax.models.stages import AUXILIARY, Shape, Stage, Weights, layer_of, stage_of
from mammojax.models.weights.initial import random_weights
from mammojax.models.weights.pretrained import load_pretrained
from mammojax.storage import digest
from mammojax.training.freezing import FROZEN, STATISTIC, freeze_depths, label_weights
from mammojax.training.normalisation import NORM_WEIGHTS


@dataclass(frozen=True, eq=False)
class Model:
    """Holds no values, so one compiled step serves every replica of it."""

    stages: tuple[Stage, ...]
    size: int
    dtype: Any
    shapes: dict[str, Shape]
    labels: dict[str, str]
    added_norms: tuple[str, ...]  # the layers that `model.batch_norm` gave normalisation
    depth: str  # the freeze depth, by a paper's name where it has one

    @property
    def outline(self) -> Outline:
        return outline(self.stages, self.size)

    @functools.cached_property
    def changing(self) -> dict[str, Shape]:
        """The weights of which each replica has its own."""
        return {path: shape for path, shape in self.shapes.items() if self.labels[path] != FROZEN}

    @functools.cached_property
    def training_stages(self) -> set[str]:
        return set(map(stage_of, self.changing))

    @property
    def prefix(self) -> int:
        """How many leading stages are frozen whole."""
        return [stage.name in self.training_stages for stage in self.stages].index(True)

    def frozen_after(self, cut: int) -> dict[str, Shape]:
        """The frozen weights that a step reads when the stages before `cut` are cached."""
        later = {stage.name for stage in self.stages[cut:]}
        frozen = (p for p, label in self.labels.items() if label == FROZEN)
        return {path: self.shapes[path] for path in frozen if stage_of(path) in later}

    @property
    def training_norms(self) -> list[str]:
        return sorted({layer_of(p) for p, label in self.labels.items() if label == STATISTIC})


def network_of(settings: Mapping[str, Any]) -> tuple[Stage, ...]:
    return build_network(
        find_architecture(settings["model.name"]),
        dense=settings["model.dense"],
        tap=settings["model.tap"],
        auxiliary=settings["model.auxiliary"],
    )


def build_model(settings: Mapping[str, Any], size: int) -> Model:
    """The model of a trial's settings. Equal settings give the same object, and so one compile."""
    return _model(
        network_of(settings),
        size,
        settings["model.name"],
        settings["model.freeze"],
        tuple(settings["model.frozen_paths"]),
        settings["model.batch_norm"],
        settings["train.precision"],
    )


@functools.cache
def _model(
    stages: tuple[Stage, ...],
    size: int,
    name: str,
    freeze: str,
    patterns: tuple[str, ...],
    batch_norm: bool,
    precision: str,
) -> Model:
    names = [stage.name for stage in stages]
    depths = freeze_depths(names, find_architecture(name).depths)
    count = {depth.lower(): count for depth, count in depths.items()}.get(freeze.lower())
    if count is None:
        raise unknown(f"freeze depth of {name}", freeze, depths)
    labels = label_weights(outline(stages, size).weights, names[:count], patterns)

    # An auxiliary classifier on a frozen stage has nothing to teach.
    free = {stage_of(p) for p in labels if labels[p] != FROZEN and f"/{AUXILIARY}/" not in p}
    stages = tuple(s if s.name in free else replace(s, auxiliary=None) for s in stages)
    shapes = dict(outline(stages, size).weights)
    plain = outline(stages, size).plain_layers if batch_norm else ()
    added = tuple(layer for layer in plain if labels[f"{layer}/kernel"] != FROZEN)
    norms = {f"{at}/{weight}": shapes[f"{at}/bias"] for at in added for weight in NORM_WEIGHTS}
    labels = {path: labels[path] for path in shapes}
    labels |= label_weights(norms, (), ()) if norms else {}
    depth = next(depth for depth in depths if depths[depth] == count)
    return Model(stages, size, jnp.dtype(precision), shapes | norms, labels, added, depth)


@dataclass(frozen=True, eq=False)
class Start:
    """Where training starts: pretrained weights, and draws for all that they lack."""

    pretrained: Weights
    digest: str
    seen: Mapping[str, list[str]] | None = None  # what an earlier run trained them on

    def frozen(self, model: Model) -> Weights:
        """All replicas share these, so random ones are the same for every seed."""
        return self._fill({p: s for p, s in model.shapes.items() if p not in model.changing}, 0)

    def changing(self, model: Model, seed: int) -> Weights:
        return self._fill(model.changing, seed)

    def _fill(self, shapes: Mapping[str, Shape], seed: int) -> Weights:
        new = {path: shape for path, shape in shapes.items() if path not in self.pretrained}
        drawn = random_weights(new, seed, fine_tuning=bool(self.pretrained))
        return {path: drawn[path] if path in new else self.pretrained[path] for path in shapes}


def pretrained_paths(model: Model) -> tuple[str, ...]:
    paths = model.outline.weights
    return tuple(p for p in paths if stage_of(p) != HEAD and f"/{AUXILIARY}/" not in p)


def load_start(name: str, source: str, paths: tuple[str, ...]) -> Start:
    if source == "random":
        return Start({}, "random")
    weights = load_pretrained(name, source, paths)
    return Start(weights, digest(weights))


def weight_bytes(shapes: Mapping[str, Shape]) -> int:
    return 4 * sum(map(math.prod, shapes.values()))
