"""Gathers the replicas that can share a bank and a compiled step, and orders the groups."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mammojax.data.corruption import shuffle_pixels
from mammojax.data.views import view_maps
from mammojax.models.stages import Weights
from mammojax.study import processes
from mammojax.training.feature_cache import Lineage, lineage
from mammojax.training.features import Bank
from mammojax.training.job import Job, Replica
from mammojax.training.loop import Setup
from mammojax.training.optimizer import values_in_use
from mammojax.training.planner import Plan, plan_ladder
from mammojax.training.step import Shared


@dataclass(frozen=True, eq=False)
class Group:
    """Replicas that differ only in what a step takes as arguments, and in when they stop."""

    jobs: list[Job]
    plan: Plan
    ladder: int = 0  # equal for the groups of one network on the same inputs

    @property
    def job(self) -> Job:
        return self.jobs[0]

    @property
    def title(self) -> str:
        more = f" and {len(self.jobs) - 1} more" if len(self.jobs) > 1 else ""
        return self.job.trial.name + more

    @functools.cached_property
    def replicas(self) -> list[Replica]:
        return _replicas(self.jobs)

    def pixels(self) -> list[np.ndarray]:
        """Those that training reads and, last, the clean ones for the held-out ROIs."""
        rois = self.job.rois
        return [shuffle_pixels(rois.pixels, rois.table["roi"].tolist(), k) for k in self._shuffles]

    @property
    def _shuffles(self) -> list[str]:
        return list(dict.fromkeys((self.job.settings.corrupt.pixels, "none")))

    def lineages(self, frozen: Weights) -> list[Lineage]:
        """The banks of `pixels`."""
        rois, model, cut = self.job.rois, self.job.model, self.plan.cut
        maps = view_maps(rois.table["roi"])  # these also stand for the names, which key a shuffle
        return [
            lineage(Bank(pixels, maps), (rois.pixels_key, shuffle), model, frozen, cut)
            for pixels, shuffle in zip(self.pixels(), self._shuffles, strict=True)
        ]

    def setup(self, frozen: Weights, banks: Sequence[Bank]) -> Setup:
        """`frozen` are the weights after the cut, and `banks` those of `lineages`."""
        return Setup(
            self.job.recipe,
            self.plan,
            values_in_use([job.settings.train for job in self.jobs]),
            Shared(frozen, banks[0]),
            Shared(frozen, banks[-1]),
            max(replica.steps_per_epoch for replica in self.replicas),
            any(len(r.validation) or r.settings.train.average_from for r in self.replicas),
        )


def group_jobs(jobs: Sequence[Job]) -> list[Group]:
    """Each network's groups go from shallow to deep, so each bank grows from the one before.

    A step is traced from a recipe, and reads the pixels, the frozen weights and a batch. Jobs
    that agree in these are one group, whatever their other settings.
    """
    ladders: dict[tuple[object, ...], dict[tuple[object, ...], list[Job]]] = {}
    for job in jobs:
        pixels, first = (job.rois, job.settings.corrupt.pixels), job.model.stages[0]
        ladder = ladders.setdefault((pixels, first.code or first.module, job.weights_key), {})
        batch = (
            ("solved", job.settings.eval.views)
            if job.settings.train.solve
            else job.settings.train.batch_size
        )
        ladder.setdefault((job.recipe, batch), []).append(job)
    groups = []
    for number, ladder in enumerate(ladders.values()):
        # Each process plans for its own share.
        shares = [_replicas(each) for each in ladder.values()]
        shares = [each[: math.ceil(len(each) / processes.count())] for each in shares]
        planned = map(Group, ladder.values(), plan_ladder(shares), itertools.repeat(number))
        groups += sorted(planned, key=lambda group: (group.plan.cut, group.plan.lockstep))
    # Solved heads come first, from deep to shallow: a pass leaves every earlier stage's average.
    return sorted(groups, key=lambda g: -g.plan.cut if g.job.settings.train.solve else 0)


def taken_together(groups: Sequence[Group]) -> list[list[Group]]:
    """In order, each group by itself or with those that it is in lockstep with."""
    runs = itertools.groupby(groups, lambda group: group.ladder if group.plan.lockstep else group)
    return [list(together) for _, together in runs]


def _replicas(jobs: Sequence[Job]) -> list[Replica]:
    """Trials that differ in name only have their replicas in common."""
    replicas = {replica.key: replica for job in jobs for replica in job.replicas}.values()
    return sorted(replicas, key=lambda replica: replica.seed)
