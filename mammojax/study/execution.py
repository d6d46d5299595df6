"""Trains groups' replicas, and stores each as it finishes."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mammojax.allocator import release_freed_memory
from mammojax.models.stages import Weights
from mammojax.study.checkpoints import checkpoint_path, save_weights
from mammojax.study.groups import Group
from mammojax.study.lanes import run_in_lanes
from mammojax.study.records import make_record
from mammojax.study.stored import write_record
from mammojax.study.unfinished import Unfinished
from mammojax.terminal import Advance, progress, say
from mammojax.training.feature_cache import FeatureCache
from mammojax.training.job import Replica
from mammojax.training.lockstep import Lockstep
from mammojax.training.loop import Outcome, Setup, train_replicas
from mammojax.training.solving import solve
from mammojax.training.stack import compiled, share


def prepare_group(group: Group, frozen: Weights, cache: FeatureCache) -> Setup:
    """Computes or finds the banks, and puts them and the frozen weights on the devices."""
    model, plan = group.job.model, group.plan
    banks = share(plan, cache.banks(group.lineages(frozen), model, frozen, plan.spare_bytes))
    release_freed_memory()
    return group.setup(share(plan, {p: frozen[p] for p in model.frozen_after(plan.cut)}), banks)


@dataclass(frozen=True)
class Keeper:
    """Where replicas are stored."""

    workdir: Path
    run: dict[str, Any]  # the workdir's config.json
    checkpoints: bool

    def store(self, replica: Replica, outcome: Outcome, frozen: Weights) -> None:
        if outcome.stop_reason == "diverged":
            say(
                f"{replica.job.trial.name}, fold {replica.fold.name}, seed {replica.seed}: the "
                f"loss turned NaN or a weight infinite by epoch {len(outcome.history)}. It enters "
                "no mean."
            )
        elif self.checkpoints and not replica.inner:
            path = checkpoint_path(self.workdir, replica.key)
            save_weights(path, outcome.weights | replica.scaling)
        write_record(self.workdir, replica.key, make_record(replica, outcome, frozen))


def train_groups(keeper: Keeper, todo: Mapping[Group, list[Replica]], cache: FeatureCache) -> None:
    """Trains the given replicas of one group, or of several that are in lockstep."""
    first, *others = todo
    if first.job.settings.train.solve:
        _solve(keeper, first, todo[first], cache)
        return
    frozen = {group: group.job.frozen_weights() for group in todo}
    setup = prepare_group(first, frozen[first], cache)

    def lane(group: Group, turns: Iterable[tuple[Setup, deque[Replica]]], advance: Advance) -> None:
        unfinished = Unfinished(keeper.workdir, keeper.run, todo[group])
        for own, waiting in turns:
            for replica, outcome in train_replicas(own, waiting, advance, unfinished):
                keeper.store(replica, outcome, frozen[group])
                unfinished.forget(replica)

    def member(number: int, group: Group, advance: Advance) -> None:
        with lockstep.joined(number, compiled(group.plan)) as call:
            banks = setup.training.bank, setup.held_out.bank
            own = replace(group.setup(share(group.plan, frozen[group]), banks), call=call)
            turns = lockstep.in_turn(number, group.replicas, set(todo[group]))
            lane(group, ((own, deque([replica])) for replica in turns), advance)

    if others:
        lockstep = Lockstep(len(todo), first.plan.lanes)
        work = [partial(member, *each) for each in enumerate(todo)]
    else:
        work = [partial(lane, first, [(setup, deque(todo[first]))])] * first.plan.lanes
    title = first.title + (f" to {others[-1].title}" if others else "")
    epochs = sum(replica.settings.train.epochs for each in todo.values() for replica in each)
    with progress(f"Training {title}", epochs) as advance:
        run_in_lanes(work, advance)
    release_freed_memory()


def _solve(keeper: Keeper, group: Group, replicas: Sequence[Replica], cache: FeatureCache) -> None:
    model, views, frozen = (
        group.job.model,
        group.job.settings.eval.views,
        group.job.frozen_weights(),
    )
    features = [cache.pooled(pixels, model, frozen, views) for pixels in group.pixels()]
    with progress(f"Solving {group.title}", len(replicas)) as advance:
        for replica in replicas:
            keeper.store(replica, solve(replica, features[0], features[-1]), frozen)
            advance(1)
