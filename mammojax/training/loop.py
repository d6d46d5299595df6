"""Trains one stack of replicas from their start to their held-out scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from mammojax.auc import auc
from mammojax.models.stages import Weights
from mammojax.terminal import Advance
from mammojax.training.model import Model
from mammojax.training.normalisation import identity_norms
from mammojax.training.planner import Plan
from mammojax.training.replicas import (
    Batch,
    Replica,
    scoring_batches,
    stack_batches,
    training_batches,
)
from mammojax.training.stack import deal, run_steps, start_stack
from mammojax.training.step import Shared, State, probability, probe_step, score_step, train_step
from mammojax.training.stopping import Epoch, best_epoch, stop_reason


@dataclass(frozen=True)
class Setup:
    """What all stacks of a group have in common."""

    model: Model
    plan: Plan
    training: Shared
    held_out: Shared  # differs from `training` only where pixels are corrupted
    steps_per_epoch: int  # of the largest fold, so that a `scan` compiles once


@dataclass(frozen=True)
class Outcome:
    history: list[Epoch]
    stop_reason: str
    best_epoch: int
    weights: Weights  # those that change, after the best epoch
    train_auc: float  # in inference mode, against the labels as trained on
    scores: np.ndarray  # the probability of malignancy of each held-out ROI


class Store(Protocol):
    """Where an unfinished stack keeps its state."""

    def load(self) -> Weights | None: ...
    def due(self) -> bool: ...
    def save(self, arrays: Weights) -> None: ...


def train_stack(
    setup: Setup,
    replicas: Sequence[Replica],
    starts: Sequence[Weights],
    advance: Advance,
    store: Store | None = None,
) -> list[Outcome]:
    """`advance` is told of progress, in epochs of one replica."""
    rules = [replica.config.train for replica in replicas]
    state = start_stack(setup.model, setup.plan, setup.training.frozen, replicas, starts)
    validating = any(len(replica.validation) for replica in replicas)
    best = jax.tree.map(jnp.copy, state.weights) if validating else {}
    histories: list[list[Epoch]] = [[] for _ in replicas]
    if saved := store and store.load():
        state, best, histories = _unpack(saved, setup.plan, state, best)
    elif setup.model.added_norms:
        state = _calibrate(setup, replicas, state, advance)

    def stopped(i: int) -> str | None:
        return stop_reason(histories[i], rules[i]) if histories[i] else None

    advance(sum(rules[i].epochs if stopped(i) else len(past) for i, past in enumerate(histories)))
    active = [i for i in range(len(replicas)) if not stopped(i)]
    while active:
        epoch = len(histories[active[0]]) + 1
        state, results = _epoch(setup, replicas, active, epoch, state, advance)
        improved = np.zeros(setup.plan.stack, bool)
        for i, result in zip(active, results, strict=True):
            histories[i].append(result)
            improved[i] = validating and best_epoch(histories[i], rules[i]) == epoch
        if improved.any():
            best = _choose(improved, state.weights, best)
        ended = [i for i in active if stopped(i)]
        advance(sum(rules[i].epochs - epoch for i in ended))
        active = [i for i in active if i not in ended]
        if active and store and store.due():
            store.save(_pack(state, best, histories))
    return _outcomes(
        setup, replicas, state._replace(weights=best or state.weights), histories, advance
    )


def _progress(state: State, best: Weights) -> tuple[list[Any], Any]:
    """What a snapshot holds. The recipe comes from the config again."""
    return jax.tree.flatten((state._replace(recipe=None), best))  # type: ignore[arg-type]


def _pack(state: State, best: Weights, histories: list[list[Epoch]]) -> Weights:
    packed = {f"array{index}": leaf for index, leaf in enumerate(_progress(state, best)[0])}
    epochs = np.array([epoch for history in histories for epoch in history])
    return packed | {"epochs": epochs, "counts": np.array([len(each) for each in histories])}


def _unpack(
    packed: Weights, plan: Plan, state: State, best: Weights
) -> tuple[State, Weights, list[list[Epoch]]]:
    fresh, structure = _progress(state, best)
    leaves = [packed[f"array{index}"] for index in range(len(fresh))]
    parts = np.split(packed["epochs"], np.cumsum(packed["counts"])[:-1])
    histories = [[Epoch(*row) for row in part.tolist()] for part in parts]
    saved, best = deal(plan, jax.tree.unflatten(structure, leaves))
    return saved._replace(recipe=state.recipe), best, histories


def _outcomes(
    setup: Setup,
    replicas: Sequence[Replica],
    state: State,
    histories: list[list[Epoch]],
    advance: Advance,
) -> list[Outcome]:
    trained = {i: (replica.fold.train, 1) for i, replica in enumerate(replicas)}
    held_out = {i: (r.fold.test, r.config.eval.views) for i, r in enumerate(replicas)}
    state, train_margins = _margins(setup, setup.training, replicas, trained, state, advance)
    state, test_margins = _margins(setup, setup.held_out, replicas, held_out, state, advance)
    weights = jax.device_get(state.weights)

    def finite(i: int) -> bool:
        # A dead ReLU or an infinite variance can hide an overflow from the loss.
        arrays = [test_margins[i], *(value[i] for value in weights.values())]
        return all(np.isfinite(array).all() for array in arrays)

    return [
        Outcome(
            histories[i],
            str(stop_reason(histories[i], replica.config.train)) if finite(i) else "diverged",
            best_epoch(histories[i], replica.config.train),
            {path: value[i] for path, value in weights.items()},
            float(auc(replica.labels[replica.fold.train], train_margins[i][:, 0])),
            probability(test_margins[i]).mean(axis=1),
        )
        for i, replica in enumerate(replicas)
    ]


def _epoch(
    setup: Setup,
    replicas: Sequence[Replica],
    active: Sequence[int],
    epoch: int,
    state: State,
    advance: Advance,
) -> tuple[State, list[Epoch]]:
    batches = _stacked(setup, {i: training_batches(replicas[i], epoch) for i in active})
    state, (losses, margins) = run_steps(
        train_step,
        setup.model,
        setup.plan,
        setup.training,
        state,
        batches,
        lambda share: advance(share * len(active)),
    )
    wanted = {i: (replicas[i].validation, 1) for i in active if len(replicas[i].validation)}
    state, validation = _margins(setup, setup.training, replicas, wanted, state, advance)

    def result(i: int) -> Epoch:
        real, labels = batches.real[i] > 0, replicas[i].labels[replicas[i].validation]
        return Epoch(
            float(losses[i][real].mean(dtype=np.float64)),
            float(auc(batches.labels[i][real], margins[i][real])),
            float(auc(labels, validation[i][:, 0])) if i in validation else math.nan,
        )

    return state, [result(i) for i in active]


def _margins(
    setup: Setup,
    shared: Shared,
    replicas: Sequence[Replica],
    wanted: dict[int, tuple[np.ndarray, int]],
    state: State,
    advance: Advance,
) -> tuple[State, dict[int, np.ndarray]]:
    """For each replica in `wanted`, the margins of its (ROIs, number of views) as [roi, view]."""
    if not wanted:
        return state, {}
    batches = _stacked(setup, {i: scoring_batches(replicas[i], *wanted[i]) for i in wanted})
    state, margins = run_steps(
        score_step, setup.model, setup.plan, shared, state, batches, _uncounted(advance)
    )
    return state, {i: margins[i][batches.real[i] > 0].reshape(-1, wanted[i][1]) for i in wanted}


def _calibrate(setup: Setup, replicas: Sequence[Replica], state: State, advance: Advance) -> State:
    model, plan = setup.model, setup.plan
    batches = _stacked(setup, {i: training_batches(each, 0) for i, each in enumerate(replicas)})
    state, moments = run_steps(
        probe_step, model, plan, setup.training, state, batches, _uncounted(advance)
    )
    norms = identity_norms(model.added_norms, moments, batches.real.sum(axis=2))
    return state._replace(weights=state.weights | deal(plan, norms))


def _uncounted(advance: Advance) -> Advance:
    """For steps that are no part of an epoch. The caller may still stop them through `advance`."""
    return lambda share: advance(0)


def _stacked(setup: Setup, batches: dict[int, Batch]) -> Batch:
    steps = setup.steps_per_epoch if setup.plan.scan else 0
    return stack_batches([batches.get(place) for place in range(setup.plan.stack)], steps)


@jax.jit
@jax.vmap
def _choose(chosen: Any, new: Weights, old: Weights) -> Weights:
    return {path: jnp.where(chosen, new[path], old[path]) for path in new}
