"""Trains a group's stacks, and stores each replica as it finishes."""

import math
import shutil
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mammojax.allocator import release_freed_memory
from mammojax.errors import UserError
from mammojax.models.stages import Weights
from mammojax.storage import digest
from mammojax.study.checkpoints import checkpoint_path, restore_weights, save_weights
from mammojax.study.groups import Group
from mammojax.study.jobs import Task
from mammojax.study.lanes import run_in_lanes
from mammojax.study.records import make_record, write_record
from mammojax.terminal import Advance, progress, say
from mammojax.training.feature_cache import FeatureCache
from mammojax.training.loop import Setup, train_stack
from mammojax.training.stack import share
from mammojax.training.step import Shared

UNFINISHED = "unfinished"  # the workdir's folder of snapshots


class Snapshots:
    """The state of an unfinished stack on disk, renewed by elapsed time."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self._seconds, self._saved = path, seconds, time.monotonic()

    def load(self) -> Weights | None:
        try:
            return restore_weights(self.path) if self.path.exists() else None
        except UserError:  # a damaged snapshot only costs the epochs in it
            return None

    def due(self) -> bool:
        return time.monotonic() - self._saved >= self._seconds

    def save(self, arrays: Weights) -> None:
        save_weights(self.path, arrays)
        self._saved = time.monotonic()


def prepare_group(group: Group, frozen: Weights, cache: FeatureCache) -> Setup:
    """Computes or finds the banks, and puts them and the frozen weights on the devices."""
    model, plan = group.job.model, group.plan
    banks = share(plan, cache.banks(group.lineages(frozen), model, frozen, plan.spare_bytes))
    release_freed_memory()
    suffix = share(plan, {path: frozen[path] for path in model.frozen_after(plan.cut)})
    largest = max(len(task.fold.train) for task in group.tasks)
    steps = math.ceil(largest / group.job.trial.config.train.batch_size)
    return Setup(model, plan, Shared(suffix, banks[0]), Shared(suffix, banks[-1]), steps)


def train_group(
    workdir: Path, group: Group, stacks: Sequence[list[Task]], keep: bool, cache: FeatureCache
) -> None:
    frozen = group.job.start.frozen(group.job.model)
    setup = prepare_group(group, frozen, cache)
    epochs = sum(task.job.trial.config.train.epochs for stack in stacks for task in stack)
    work = [partial(_train_and_store, workdir, setup, frozen, stack, keep) for stack in stacks]
    with progress(f"Training {group.title}", epochs) as advance:
        run_in_lanes(work, setup.plan.lanes, advance)
    release_freed_memory()


def _train_and_store(
    workdir: Path, setup: Setup, frozen: Weights, stack: list[Task], keep: bool, advance: Advance
) -> None:
    replicas = [task.replica() for task in stack]
    starts = [task.job.start.changing(setup.model, task.seed) for task in stack]
    name = digest([task.key for task in stack], setup.plan.cut, setup.plan.stack)
    minutes = stack[0].job.trial.config.checkpoint.minutes
    snapshots = Snapshots(workdir.absolute() / UNFINISHED / name, 60 * minutes)
    outcomes = train_stack(setup, replicas, starts, advance, snapshots)
    for task, replica, start, outcome in zip(stack, replicas, starts, outcomes, strict=True):
        if outcome.stop_reason == "diverged":
            say(
                f"{task.job.trial.name}, fold {task.fold.name}, seed {task.seed}: the loss turned "
                f"NaN or a weight infinite by epoch {len(outcome.history)}. It enters no mean."
            )
        elif keep and not task.inner:
            save_weights(checkpoint_path(workdir, task.key), outcome.weights)
        write_record(workdir, task.key, make_record(task, replica, outcome, frozen, start))
    shutil.rmtree(snapshots.path, ignore_errors=True)
