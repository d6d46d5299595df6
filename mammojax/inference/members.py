"""An ensemble's members, and how they score together. What they have in common runs once."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from mammojax.allocator import HeapThreads, reused_memory
from mammojax.data.screening import Summary
from mammojax.data.views import ORIENTATIONS, view_maps
from mammojax.errors import unknown
from mammojax.inference.programs import preparing
from mammojax.models.stages import Weights, of_stage, pool_positions
from mammojax.terminal import Advance, progress
from mammojax.training.covariates import DEVIATION, MEAN, Covariates, scaled
from mammojax.training.features import (
    CHUNKS_AT_ONCE,
    Bank,
    chunk_size,
    infer,
    read_chunk,
    view_chunks,
)
from mammojax.training.model import Model
from mammojax.training.scoring import mean_probability, score_stages
from mammojax.training.step import Call, infer_stage


@dataclass(frozen=True, eq=False)
class Member:
    """Some replicas of one trial."""

    model: Model
    frozen: Weights  # members whose values are equal hold the same arrays
    replicas: list[Weights]
    intensity: str
    views: int
    inputs: Summary | None  # what its training inputs were like
    covariates: tuple[str, ...]

    def embed(self, pixels: np.ndarray, stage: str, advance: Advance) -> np.ndarray:
        model, names = self.model, [each.name for each in self.model.stages[:-1]]
        if stage and stage not in names:
            raise unknown("stage", stage, names)
        last = names.index(stage) + 1 if stage else len(names)
        shared, parts = min(last, model.prefix), []
        for chunk in view_chunks(pixels, self.views, model, advance):
            x = infer(model.stages[:shared], self.frozen, chunk)
            own = (infer(model.stages[shared:last], self.frozen | w, x) for w in self.replicas)
            pooled = [pool_positions(y.astype(np.float32)) for y in (own if last > shared else [x])]
            parts.append(np.concatenate(pooled, axis=1))
        by_view = np.concatenate(parts)[: len(pixels) * self.views]
        return by_view.reshape(len(pixels), self.views, -1).mean(axis=1)


class _Party(NamedTuple):
    """Members that see the same views, as many at a time."""

    members: list[Member]
    pixels: np.ndarray
    covariates: list[Covariates]

    @property
    def chunk(self) -> int:
        """ROIs at a time. A few go one by one, so all sets need only two shapes of each program."""
        views = self.members[0].views
        full = round(chunk_size(self.members[0].model) / views)
        return full if 2 * len(self.pixels) > full else min(full, ORIENTATIONS // views)


def score_members(
    members: Sequence[Member], inputs: Sequence[np.ndarray], covariates: Sequence[Covariates]
) -> list[np.ndarray]:
    """Each member's mean probability over its replicas and views, for its own `inputs`."""
    alike = defaultdict(list)
    for index, (member, pixels) in enumerate(zip(members, inputs, strict=True)):
        alike[id(pixels), member.views, member.model.dtype, chunk_size(member.model)].append(index)
    parties = [
        _Party([members[i] for i in own], inputs[own[0]], [covariates[i] for i in own])
        for own in alike.values()
    ]
    scores: dict[Member, np.ndarray] = {}
    with reused_memory(), progress("Scoring", sum(map(len, inputs))) as advance:
        with preparing() as (rehearse, call):
            for party in parties:
                _margins(party, rehearse, 0)
        for party in parties:
            scores |= zip(party.members, _score_party(party, call, advance), strict=True)
    return [scores[member] for member in members]


def _score_party(party: _Party, call: Call, advance: Advance) -> np.ndarray:
    rois, views, parts = len(party.pixels), party.members[0].views, []
    firsts = range(0, rois, party.chunk)

    def score(first: int) -> list[np.ndarray]:
        margins = jax.device_get(_margins(party, call, first))
        return [mean_probability(np.stack(own), views).mean(axis=0) for own in margins]

    # Two chunks at a time fill the gaps in which one of them keeps a single core busy.
    with HeapThreads(CHUNKS_AT_ONCE) as pool:
        for first, part in zip(firsts, pool.map(score, firsts), strict=True):
            parts.append(part)
            advance(min(party.chunk, rois - first) * len(party.members))
    return np.concatenate(parts, axis=1)[:, :rois]


def _margins(party: _Party, call: Call, first: int) -> list[list[Array]]:
    """Of each member's replicas, for the views of a chunk. The last ROI fills a chunk up."""
    rois = np.arange(first, first + party.chunk).clip(max=len(party.pixels) - 1)
    views, dtype = party.members[0].views, party.members[0].model.dtype
    seen = call(_views, views, dtype)(party.pixels[rois].astype(np.float32))
    done: dict[Hashable, Array] = {}
    margins = []
    for member, table in zip(party.members, party.covariates, strict=True):
        model, columns = member.model, np.repeat(table[rois], views, axis=0)
        x, stages = _prefix(member, seen, done, call), model.stages[model.prefix :]
        own = []
        for weights in member.replicas:
            covariates = call(scaled)(columns, _scaling(weights)) if columns.size else None
            # As one dictionary, a stage's weights fit its program whichever of them were trained.
            own.append(score_stages(stages, member.frozen | weights, {}, x, covariates, call))
        margins.append(own)
    return margins


def _prefix(member: Member, x: Array, done: dict[Hashable, Array], call: Call) -> Array:
    """The frozen stages' output. `done` has those of earlier members, by the way that led there."""
    way: Hashable = ()
    for stage in member.model.stages[: member.model.prefix]:
        # One member may end at a stage from which another goes on, so pooling is a part by itself.
        unpooled, weights = replace(stage, pooled=False), of_stage(member.frozen, stage)
        way = way, unpooled, *map(id, weights.values())
        if way not in done:
            done[way] = call(infer_stage, unpooled)(weights, {}, x, None)
        x = done[way]
        if stage.pooled:
            x, way = call(pool_positions)(x), (way, "pooled")
    return x


def _views(views: int, dtype: Any, pixels: Array) -> Array:
    maps = np.repeat(view_maps([""]), len(pixels), axis=0)
    return read_chunk(Bank(pixels, maps), 0, len(pixels) * views, views, dtype)


def _scaling(weights: Weights) -> Weights:
    return {path: weights[path] for path in (MEAN, DEVIATION)}
