"""Trains replicas from their start to their held-out scores, a stack at a time."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from mammojax.auc import auc
from mammojax.models.stages import Weights
from mammojax.terminal import Advance
from mammojax.training.batches import (
    Batch,
    scoring_batches,
    stack_batches,
    training_batches,
)
from mammojax.training.job import Replica
from mammojax.training.normalisation import identity_norms, probe_step
from mammojax.training.planner import Plan
from mammojax.training.recipe import Recipe
from mammojax.training.scoring import mean_probability, score_step
from mammojax.training.stack import compiled, deal, run_steps, stack, unstack
from mammojax.training.step import Call, Shared, State, initial_state, train_step
from mammojax.training.stopping import Epoch, best_epoch, latest_share, stop_reason


@dataclass(frozen=True)
class Setup:
    """What all replicas of a group have in common."""

    recipe: Recipe
    plan: Plan
    values: tuple[str, ...]  # the numeric settings that any of them uses
    training: Shared
    held_out: Shared  # differs from `training` only where pixels are corrupted
    steps_per_epoch: int  # of the largest fold, so that a `scan` compiles once
    keeps_best: bool  # whether any replica's final weights may be other than its last
    call: Call | None = None  # stands in for `compiled(plan)` in steps


@dataclass(eq=False)
class Progress:
    """A replica on its way. It is all that a snapshot needs."""

    replica: Replica
    state: State
    best: Weights  # its final weights if it stopped now; empty unless the group `keeps_best`
    history: list[Epoch] = field(default_factory=list)
    last_wrong: np.ndarray = field(init=False)  # the last epoch that miscalled each ROI, or 0

    def __post_init__(self) -> None:
        self.last_wrong = np.zeros(len(self.replica.labels), np.int32)

    @property
    def stop_reason(self) -> str | None:
        return stop_reason(self.history, self.replica.settings.train)


@dataclass(frozen=True)
class Outcome:
    history: list[Epoch]
    stop_reason: str
    best_epoch: int
    weights: Weights  # those that change, after the best epoch
    train_auc: float  # in inference mode, against the labels as trained on
    scores: np.ndarray  # the probability of malignancy of each of `Replica.scored`
    penalty: float | None = None  # that a solved head chose
    last_wrong: np.ndarray | None = None  # as in `Progress`


class Journal(Protocol):
    """Where unfinished work is kept."""

    def restore(self, progress: Progress) -> None: ...
    def log(self, progress: Progress) -> None: ...
    def due(self) -> bool: ...
    def save(self, unfinished: Sequence[Progress]) -> None: ...


def train_replicas(
    setup: Setup, waiting: deque[Replica], advance: Advance, journal: Journal | None = None
) -> Iterator[tuple[Replica, Outcome]]:
    """Takes replicas from `waiting`, which other threads may share, and gives each one's outcome.

    A replica that stops gives its place to the next, and is scored once a stack of them is full.
    `advance` is told of progress, in epochs of one replica.
    """
    size, started = setup.plan.stack, _started(setup, waiting, advance, journal)
    running: list[Progress] = []
    ended: list[Progress] = []
    while running := running + list(islice(started, size - len(running))):
        if not any(each.stop_reason for each in running):
            _train(setup, running, advance, journal)
        ended += [each for each in running if each.stop_reason]
        running = [each for each in running if not each.stop_reason]
        if len(ended) >= size:
            yield from _outcomes(setup, ended[:size], advance)
            del ended[:size]
        if journal and (running or ended) and journal.due():
            journal.save(running + ended)
    yield from _outcomes(setup, ended, advance) if ended else ()


def start_state(setup: Setup, replica: Replica) -> State:
    """On the host, and without the optimiser's part."""
    weights, model = replica.starting_weights(), setup.recipe.model
    batch_stats, values = model.statistics(weights), replica.values
    params = {path: value for path, value in weights.items() if path not in batch_stats}
    clock = np.int32(0), np.uint32(replica.seed)
    return State(params, batch_stats, (), *clock, {name: values[name] for name in setup.values})


def _started(
    setup: Setup, waiting: deque[Replica], advance: Advance, journal: Journal | None
) -> Iterator[Progress]:
    while replicas := list(islice(_taken(waiting), setup.plan.stack)):
        ready = deque(_start(setup, replicas, advance))
        while ready:  # the caller's is then the only reference, which `_train` can release
            if journal:
                journal.restore(ready[0])
            advance(len(ready[0].history))
            yield ready.popleft()


def _taken(waiting: deque[Replica]) -> Iterator[Replica]:
    try:
        while True:
            yield waiting.popleft()
    except IndexError:
        return


def _start(setup: Setup, replicas: Sequence[Replica], advance: Advance) -> list[Progress]:
    recipe, plan = setup.recipe, setup.plan
    state = stack(plan, [start_state(setup, replica) for replica in replicas])
    if layers := recipe.model.added_norms:
        batches = _stacked(setup, [training_batches(replica, 0) for replica in replicas])
        _, moments = run_steps(
            probe_step,
            recipe,
            plan,
            setup.training,
            state,
            batches,
            _uncounted(advance),
            setup.call,
        )
        weights = state.weights | deal(plan, identity_norms(layers, moments, batches.real.sum(2)))
        state = state._replace(
            params={path: weights[path] for path in state.params},
            batch_stats={path: weights[path] for path in state.batch_stats},
        )
    states = unstack(initial_state(recipe, state, compiled(plan)), len(replicas))
    return [
        Progress(replica, own, own.weights if setup.keeps_best else {})
        for replica, own in zip(replicas, states, strict=True)
    ]


def _train(
    setup: Setup, running: Sequence[Progress], advance: Advance, journal: Journal | None
) -> None:
    """Until one of the replicas stops, or a snapshot is due."""
    state, best = stack(setup.plan, [(each.state, each.best) for each in running])
    for each in running:
        del each.state, each.best  # they are in the stack meanwhile
    while True:
        state, results = _epoch(setup, running, state, advance)
        shares = np.zeros(setup.plan.stack, np.float32)
        for place, (each, result) in enumerate(zip(running, results, strict=True)):
            each.history.append(result)
            shares[place] = latest_share(each.history, each.replica.settings.train)
            if journal:
                journal.log(each)
        if setup.keeps_best and shares.any():
            best = _blend(shares, state.weights, best)
        if any(each.stop_reason for each in running) or (journal and journal.due()):
            break
    for each, own in zip(running, unstack((state, best), len(running)), strict=True):
        each.state, each.best = own


def _epoch(
    setup: Setup, running: Sequence[Progress], state: State, advance: Advance
) -> tuple[State, list[Epoch]]:
    replicas = [each.replica for each in running]
    batches = _stacked(setup, [training_batches(e.replica, len(e.history) + 1) for e in running])
    state, (losses, margins) = run_steps(
        train_step,
        setup.recipe,
        setup.plan,
        setup.training,
        state,
        batches,
        lambda share: advance(share * len(running)),
        setup.call,
    )
    val_aucs = [math.nan] * len(replicas)
    if any(len(replica.validation) for replica in replicas):
        wanted = [scoring_batches(replica, replica.validation, 1) for replica in replicas]
        found = _margins(setup, setup.training, state.weights, wanted, advance)
        val_aucs = [_auc(r, r.validation, m) for r, m in zip(replicas, found, strict=True)]

    def result(place: int) -> Epoch:
        real = batches.real[place] > 0
        labels, calls = batches.labels[place][real], margins[place][real]
        wrong = batches.rois[place][real][(calls >= 0) != labels]
        running[place].last_wrong[wrong] = len(running[place].history) + 1
        train_auc = float(auc(labels, calls))
        return Epoch(float(losses[place][real].mean(dtype=np.float64)), train_auc, val_aucs[place])

    return state, [result(place) for place in range(len(running))]


def _outcomes(
    setup: Setup, ended: Sequence[Progress], advance: Advance
) -> list[tuple[Replica, Outcome]]:
    replicas, finals = [e.replica for e in ended], [e.best or e.state.weights for e in ended]
    weights = stack(setup.plan, finals)
    trained = [scoring_batches(each, each.fold.train, 1) for each in replicas]
    held_out = [scoring_batches(r, r.scored, r.settings.eval.views) for r in replicas]
    train_margins = _margins(setup, setup.training, weights, trained, advance)
    test_margins = _margins(setup, setup.held_out, weights, held_out, advance)
    advance(sum(each.replica.settings.train.epochs - len(each.history) for each in ended))

    def outcome(each: Progress, final: Weights, train: np.ndarray, test: np.ndarray) -> Outcome:
        # A dead ReLU or an infinite variance can hide an overflow from the loss.
        finite = all(np.isfinite(array).all() for array in (test, *final.values()))
        settings = each.replica.settings
        return Outcome(
            each.history,
            str(each.stop_reason) if finite else "diverged",
            best_epoch(each.history, settings.train),
            final,
            _auc(each.replica, each.replica.fold.train, train),
            mean_probability(test, settings.eval.views) if finite else test,
            last_wrong=each.last_wrong,
        )

    outcomes = map(outcome, ended, jax.device_get(finals), train_margins, test_margins, strict=True)
    return list(zip(replicas, outcomes, strict=True))


def _margins(
    setup: Setup, shared: Shared, weights: Weights, wanted: Sequence[Batch], advance: Advance
) -> list[np.ndarray]:
    """Those of each replica's rows, in order."""
    batches, model = _stacked(setup, wanted), setup.recipe.model
    _, margins = run_steps(
        score_step, model, setup.plan, shared, weights, batches, _uncounted(advance), setup.call
    )
    return [margins[place][batches.real[place] > 0] for place in range(len(wanted))]


def _auc(replica: Replica, rois: np.ndarray, margins: np.ndarray) -> float:
    return float(auc(replica.labels[rois], margins)) if len(rois) else math.nan


def _uncounted(advance: Advance) -> Advance:
    """For steps that are no part of an epoch. The caller may still stop them through `advance`."""
    return lambda share: advance(0)


def _stacked(setup: Setup, batches: Sequence[Batch]) -> Batch:
    return stack_batches(batches, setup.plan.stack, setup.steps_per_epoch * setup.plan.scan)


@jax.jit
@jax.vmap
def _blend(share: Any, new: Weights, old: Weights) -> Weights:
    """A share of 0 or 1 gives that side exactly, even if the other has overflowed."""

    def blend(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(share == 0, old, jnp.where(share == 1, new, old + share * (new - old)))

    return {path: blend(new[path], old[path]) for path in new}
