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
from mammojax.study.jobs import Task
from mammojax.training.feature_cache import Lineage, on_disk
from mammojax.training.features import bank_bytes
from mammojax.training.model import Model, weight_bytes

# Rough: the share of the matrix-product peak that networks reach, counted as direct convolutions,
# and the time to compile a trained layer. The GPU's share is GoogLeNet's on an H100 in bfloat16.
_SHARE_OF_PEAK_ON_CPU, _SHARE_OF_PEAK_ELSEWHERE = 0.85, 0.1
_COMPILE_SECONDS = 0.5
_FLOPS_PER_BYTE = 10  # that fit in the time which a byte takes from memory


@dataclass(frozen=True)
class Estimate:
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


def checkpoint_bytes(tasks: Sequence[Task]) -> int:
    models = {task.job.frozen_checkpoint: task.job.model for task in tasks}.values()
    frozen = sum(weight_bytes(model.shapes) - weight_bytes(model.changing) for model in models)
    return frozen + sum(weight_bytes(task.job.model.changing) for task in tasks if not task.inner)


def estimate_groups(work: Sequence[tuple[Group, list[Task]]], keep: bool) -> list[Estimate]:
    estimates: list[Estimate] = []
    held: set[str] = set()  # the banks that the group before leaves in memory
    for group, tasks in work:
        plan, model, rois = group.plan, group.job.model, len(group.job.rois)
        lineages = group.lineages(group.job.start.frozen(model))
        seconds = 0.0
        if tasks:
            banks = sum(_bank_flops(each, model, held) for each in lineages if not on_disk(each))
            training = sum(_training_flops(task, plan.cut) for task in tasks) / plan.devices
            seconds = _seconds(rois * VIEWS * banks + training, model)
            held = {each.keys[-1] for each in lineages}
        estimates.append(
            Estimate(
                trials=[job.trial.name for job in group.jobs],
                replicas=len(group.tasks),
                to_train=len(tasks),
                cached_through=model.stages[plan.cut - 1].name if plan.cut else "",
                bank_bytes=len(lineages) * bank_bytes(model, plan.cut, rois),
                bank_on_disk=all(map(on_disk, lineages)),
                stack=plan.stack,
                seconds=seconds,
                memory_bytes=plan.bytes,
                disk_bytes=checkpoint_bytes(tasks) if keep else 0,
            )
        )
    return estimates


def _flops(model: Model, first: int, stop: int | None = None) -> int:
    """Of one view through a run of stages."""
    return sum(2 * model.outline.multiplications(stage.name) for stage in model.stages[first:stop])


def _bank_flops(wanted: Lineage, model: Model, held: set[str]) -> int:
    level = max([cut for cut, key in enumerate(wanted.keys) if key in held], default=0)
    return _flops(model, level, len(wanted.keys) - 1)


def _training_flops(task: Task, cut: int) -> float:
    model, config, trained = task.job.model, task.job.trial.config, len(task.fold.train)
    forward, backward = _flops(model, cut), 2 * _flops(model, model.prefix)
    # Adam passes over each weight about eight times a step, and a step reads its rows of the bank.
    moved = 8 * weight_bytes(model.changing) / config.train.batch_size
    moved += 4 * bank_bytes(model, cut, 1) / VIEWS
    epoch = (
        trained * (forward + backward + _FLOPS_PER_BYTE * moved) + len(task.validation) * forward
    )
    scored = 2 * trained + config.eval.views * len(task.fold.test)
    return config.train.epochs * epoch + scored * forward


def _seconds(flops: float, model: Model) -> float:
    share = _SHARE_OF_PEAK_ON_CPU if on_cpu() else _SHARE_OF_PEAK_ELSEWHERE
    layers = sum(path.endswith("/kernel") for path in model.changing)
    return flops / (share * peak_flops(model.dtype)) + _COMPILE_SECONDS * layers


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
