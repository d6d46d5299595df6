"""What a study will take, worked out before anything trains."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from mammojax.data.views import VIEWS
from mammojax.models.ops.backend import on_cpu
from mammojax.study.groups import Group
from mammojax.training.feature_cache import Lineage, on_disk
from mammojax.training.features import bank_bytes
from mammojax.training.job import Replica
from mammojax.training.model import Model, weight_bytes
from mammojax.training.planner import COMPILE_SECONDS, trained_layers, training_flops, view_flops

# Rough: the share of the matrix-product peak that networks reach, counted as direct convolutions.
# The GPU's share is GoogLeNet's on an H100 in bfloat16.
_SHARE_OF_PEAK_ON_CPU, _SHARE_OF_PEAK_ELSEWHERE = 0.85, 0.1


@dataclass(frozen=True)
class Forecast:
    trials: list[str]
    replicas: int
    to_train: int
    cached_through: str  # the last stage that is computed once and shared; empty for none
    bank_bytes: int
    bank_on_disk: bool
    stack: int
    seconds: float  # if no replica stops before `train.epochs`
    memory_bytes: int
    disk_bytes: int


def checkpoint_bytes(replicas: Sequence[Replica]) -> int:
    models = {replica.job.frozen_checkpoint: replica.job.model for replica in replicas}.values()
    frozen = sum(weight_bytes(model.shapes) - weight_bytes(model.changing) for model in models)
    return frozen + sum(
        weight_bytes(replica.job.model.changing) for replica in replicas if not replica.inner
    )


def estimate_groups(work: Sequence[tuple[Group, list[Replica]]], keep: bool) -> list[Forecast]:
    estimates: list[Forecast] = []
    held: set[str] = set()  # the banks that the group before leaves in memory
    chained: set[str] = set()  # the layers whose programs are there to share
    pooled: set[int] = set()  # the inputs whose every stage has been averaged
    passed: dict[int, int] = {}  # by ladder, the stages that others in lockstep already run
    for group, replicas in work:
        plan, model, rois = group.plan, group.job.model, len(group.job.rois)
        lineages = group.lineages(group.job.frozen_weights())
        seconds = 0.0
        if replicas and group.job.settings.train.solve:
            views = group.job.settings.eval.views * (id(group.job.rois) not in pooled)
            solving = sum(training_flops(replica, plan.cut) for replica in replicas)
            seconds = _seconds(rois * views * view_flops(model, 0) + solving, model)
            pooled.add(id(group.job.rois))
        elif replicas:
            banks = sum(_bank_flops(each, model, held) for each in lineages if not on_disk(each))
            cut = passed.get(group.ladder, 0) if plan.lockstep else plan.cut
            passed |= {group.ladder: model.prefix} if plan.lockstep else {}
            training = sum(training_flops(replica, cut) for replica in replicas) / plan.devices
            seconds = _seconds(rois * VIEWS * banks + training, model)
            layers = trained_layers(model) - (chained if plan.chained else set())
            chained |= layers if plan.chained else set()
            seconds += COMPILE_SECONDS * len(layers)
            held = {each.keys[-1] for each in lineages}
        estimates.append(
            Forecast(
                trials=[job.trial.name for job in group.jobs],
                replicas=len(group.replicas),
                to_train=len(replicas),
                cached_through=model.stages[plan.cut - 1].name if plan.cut else "",
                bank_bytes=len(lineages) * bank_bytes(model, plan.cut, rois),
                bank_on_disk=all(map(on_disk, lineages)),
                stack=plan.stack,
                seconds=seconds,
                memory_bytes=plan.bytes,
                disk_bytes=checkpoint_bytes(replicas) if keep else 0,
            )
        )
    return estimates


def _bank_flops(wanted: Lineage, model: Model, held: set[str]) -> int:
    level = max([cut for cut, key in enumerate(wanted.keys) if key in held], default=0)
    return view_flops(model, level, len(wanted.keys) - 1)


def _seconds(flops: float, model: Model) -> float:
    share = _SHARE_OF_PEAK_ON_CPU if on_cpu() else _SHARE_OF_PEAK_ELSEWHERE
    return flops / (share * peak_flops(model.dtype))


@functools.cache
def peak_flops(dtype: Any) -> float:
    """Measured on one device, with a large matrix product."""
    side = 1536 if on_cpu() else 8192
    matrix = jnp.ones((side, side), dtype)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        jnp.matmul(matrix, matrix, precision="highest").block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)
