"""Picks the cut and the stack's width that fit the memory budget, and how steps are compiled."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax

from mammojax import machine
from mammojax.config.settings import AugmentSettings, Settings
from mammojax.data.views import VIEWS
from mammojax.errors import UserError
from mammojax.models.ops.backend import on_cpu
from mammojax.training.features import CHUNKS_AT_ONCE, bank_bytes, chunk_size
from mammojax.training.job import Job, Replica
from mammojax.training.model import Model, weight_bytes

GB = 1e9
_RUNTIME_BYTES = 10**9  # Python, JAX and the compiler, on a CPU
# Copies of a replica's weights: start, best, gradient, and the old and new state with Adam's two.
_WEIGHT_COPIES = 9
_WAITING_COPIES = 6  # a replica between steps, or on a GPU one yet to start and one that ended
# Values that a training step keeps for each that a layer outputs. XLA's own count on a CPU is
# 4.9 to 5.6 for AlexNet, VGG, GoogLeNet and ResNet.
_ACTIVATION_COPIES = 6
# A CPU gains nothing from stacking or scanning more than this.
_CPU_STACK_BYTES = 64e6
# This much fills a GPU. A wider stack would only wait longer for its slowest replica.
_GPU_STACK_BYTES = 6e9
_FLOPS_PER_BYTE = 10  # that fit in the time which a byte takes from memory
# Nominal, so that a plan never depends on a stopwatch: compiling a trained layer in all its forms,
# what a chain adds to that and to a step, and a device's operations per second.
COMPILE_SECONDS, _CHAINED_COMPILE, _CHAINED_STEP = 1.0, 0.2, 0.1
_CPU_FLOPS, _GPU_FLOPS = 1e11, 1e14


@dataclass(frozen=True)
class Plan:
    cut: int  # how many leading stages are computed once and shared
    width: int  # replicas on each device
    devices: int
    lanes: int  # stacks that train at the same time
    scan: bool  # whether one call runs a whole epoch
    bytes: int  # estimated peak, per device
    spare_bytes: int
    chained: bool = False  # whether each stage is a program of its own
    lockstep: bool = False  # whether it shares each batch's frozen work with other depths

    @property
    def stack(self) -> int:
        return self.width * self.devices


def plan_ladder(groups: Sequence[Sequence[Replica]]) -> list[Plan]:
    """A plan for each group of replicas of one network.

    Where it saves time, those with convolutions run as chains of stages at one width, so that each
    stage compiles once for all of them. On a CPU, those that have no bank run in lockstep.
    """

    def plan(index: int, limit: int = 0) -> Plan:
        job = groups[index][0].job
        return make_plan(job.model, job.settings, len(job.rois), len(groups[index]), limit)

    plans = [plan(index) for index in range(len(groups))]
    deep = [index for index, each in enumerate(plans) if not each.scan]
    chained = groups[0][0].settings.plan.chained
    if chained is None:
        chained = _chains_save_time([(groups[index], plans[index].cut) for index in deep])
    if chained and deep:
        usual = statistics.median_high(plans[index].width for index in deep)
        width = min(plan(index, usual).width for index in deep)
        for index in deep:
            plans[index] = replace(plan(index, width), chained=True)
    bankless = [index for index in deep if _repeats_frozen_work(groups[index][0].job, plans[index])]
    together = _in_lockstep([groups[i][0].job for i in bankless], [plans[i] for i in bankless])
    for index, each in zip(bankless, together, strict=True):
        plans[index] = each
    return plans


def make_plan(model: Model, settings: Settings, rois: int, replicas: int, limit: int = 0) -> Plan:
    """The deepest cut that fits, and then the widest stack that pays.

    It reads the whole study and the machine's total memory, not what is left of either, so a
    resumed run gets the same plan.
    """
    budget = _budget(settings)
    devices = min(jax.local_device_count(), replicas)
    sharing = devices if on_cpu() else 1  # CPU devices live in one memory
    banks = 1 if settings.corrupt.pixels == "none" else 2
    base = weight_bytes(model.shapes) + 2 * banks * bank_bytes(model, 0, rois)
    base += _RUNTIME_BYTES if on_cpu() else 0
    deepest = model.prefix if settings.augment == AugmentSettings() else 0
    deepest = deepest if settings.plan.cut is None else min(deepest, settings.plan.cut)

    if settings.train.solve:  # on the host, from each view's averaged features
        features = 4 * rois * settings.eval.views * model.outline.inputs[-2][0]
        return Plan(model.prefix, 1, 1, 1, True, base + 8 * banks * features, 0)
    needs = []
    for cut in range(deepest, -1, -1):  # a deeper stage's output may be the larger one
        held = base + sharing * banks * bank_bytes(model, cut, rois) * bool(cut)
        replica = _replica_bytes(model, cut, settings.train.batch_size)
        filling = _widest_stage_bytes(model, 0, cut) * chunk_size(model) * CHUNKS_AT_ONCE
        needs.append(held + max(sharing * replica, filling))
        if needs[-1] > budget:
            continue
        dense = len(model.outline.inputs[cut]) == 1 or cut == len(model.stages) - 1
        room = int((budget - held) / (sharing * replica))
        # On a CPU, stacked convolutions are slower than taking turns.
        useful = int((_CPU_STACK_BYTES * dense if on_cpu() else _GPU_STACK_BYTES) / replica)
        widest = max(1, min(room, settings.plan.width or limit or useful))
        width = math.ceil(replicas / (math.ceil(replicas / (widest * devices)) * devices))
        scan = dense and (not on_cpu() or replica <= _CPU_STACK_BYTES)
        # A second stack fills the gaps in which a step keeps a single core busy, or a GPU waits
        # for the host.
        gaps = not (on_cpu() and dense)
        lanes = 2 if gaps and room >= 2 * width and replicas > width * devices else 1
        peak = int(held + max(lanes * sharing * width * replica, filling))
        return Plan(cut, width, devices, lanes, scan, peak, int(budget - held - filling))
    raise UserError(
        f"Training {settings.model.name} at {model.size} px needs about {min(needs) / GB:.1f} GB, "
        f"and the budget is {budget / GB:.1f} GB. Lower train.batch_size or data.size, or raise "
        "plan.memory_gb."
    )


def _budget(settings: Settings) -> float:
    return memory_budget() if settings.plan.memory_gb is None else settings.plan.memory_gb * GB


def memory_budget() -> float:
    """Bytes that a run may use: most of an accelerator, or 70% of what `machine` grants."""
    if memory := jax.local_devices()[0].memory_stats():
        return 0.85 * memory["bytes_limit"]
    return 0.7 * machine.memory()


def training_flops(replica: Replica, cut: int) -> float:
    """To its limit of epochs, with its scoring. Moving memory counts by the time that it takes."""
    model, settings, trained = replica.job.model, replica.settings, len(replica.fold.train)
    if settings.train.solve:
        return 20 * (trained + 10 * (width := model.outline.inputs[-2][0])) * width**2
    forward, backward = view_flops(model, cut), 2 * view_flops(model, model.prefix)
    # Adam passes over each weight about eight times a step, and a step reads its rows of the bank.
    moved = 8 * weight_bytes(model.changing) / settings.train.batch_size
    moved += 4 * bank_bytes(model, cut, 1) / VIEWS
    epoch = trained * (forward + backward + _FLOPS_PER_BYTE * moved)
    epoch += len(replica.validation) * forward
    scored = 2 * trained + settings.eval.views * len(replica.fold.test)
    return settings.train.epochs * epoch + scored * forward


@functools.cache
def view_flops(model: Model, first: int, stop: int | None = None) -> int:
    """Of one view through a run of stages."""
    return sum(2 * model.outline.multiplications(stage.name) for stage in model.stages[first:stop])


def trained_layers(model: Model) -> set[str]:
    return model.changing.keys() & model.outline.kernels


def _chains_save_time(groups: Sequence[tuple[Sequence[Replica], int]]) -> bool:
    """`groups` has the replicas and cut of each."""
    layers = [trained_layers(replicas[0].job.model) for replicas, _ in groups]
    spared = sum(map(len, layers)) - (1 + _CHAINED_COMPILE) * len(set().union(*layers))
    flops = sum(training_flops(replica, cut) for replicas, cut in groups for replica in replicas)
    return spared * COMPILE_SECONDS > _CHAINED_STEP * flops / (
        _CPU_FLOPS if on_cpu() else _GPU_FLOPS
    )


def _repeats_frozen_work(job: Job, plan: Plan) -> bool:
    """On a CPU, for want of a bank, and not because the user asked for it."""
    asked = job.settings.plan.cut is not None or job.settings.plan.chained is False
    return on_cpu() and plan.stack == 1 and plan.cut == 0 < job.model.prefix and not asked


def _in_lockstep(jobs: Sequence[Job], plans: list[Plan]) -> list[Plan]:
    """The plans are unchanged unless there are several, and they fit in memory together."""
    if len(jobs) < 2:
        return plans
    steps = [_replica_bytes(job.model, 0, job.settings.train.batch_size) for job in jobs]
    held = max(plan.bytes - plan.lanes * step for plan, step in zip(plans, steps, strict=True))
    held += _WAITING_COPIES * sum(weight_bytes(job.model.shapes) for job in jobs)
    model, settings = jobs[0].model, jobs[0].settings
    outputs = sum(map(math.prod, model.outline.inputs)) * model.dtype.itemsize
    for lanes in (2, 1):
        peak = held + settings.train.batch_size * outputs + lanes * max(steps)
        if peak <= _budget(settings):
            return [replace(p, lanes=lanes, bytes=peak, chained=True, lockstep=True) for p in plans]
    return plans


def _replica_bytes(model: Model, cut: int, batch_size: int) -> int:
    trained = sum(model.outline.activations(stage.name) for stage in model.stages[model.prefix :])
    values = _ACTIVATION_COPIES * trained + 2 * math.prod(model.outline.inputs[cut])
    per_roi = max(values * model.dtype.itemsize, _widest_stage_bytes(model, cut, model.prefix))
    copies = _WEIGHT_COPIES + (0 if on_cpu() else _WAITING_COPIES)
    return copies * weight_bytes(model.changing) + batch_size * per_roi


def _widest_stage_bytes(model: Model, first: int, stop: int) -> int:
    """What running frozen stages takes per ROI."""
    sizes = [model.outline.activations(stage.name) for stage in model.stages[first:stop]]
    return 3 * max(sizes, default=0) * model.dtype.itemsize
