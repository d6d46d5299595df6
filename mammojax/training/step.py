"""One step of one replica. `stack.py` turns these functions into many steps of many replicas.

Each takes what replicas share, a replica's state and a batch, and returns the state and an output.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mammojax.models.stages import Mode, Output, Weights, run_stages
from mammojax.training.features import Bank, read_bank
from mammojax.training.freezing import optimizer
from mammojax.training.model import Model
from mammojax.training.recipe import Recipe, rate_factor, row_losses
from mammojax.training.replicas import Batch

_MOMENTUM = 0.9  # of the running statistics, as in PyTorch


class Shared(NamedTuple):
    frozen: Weights  # of the stages after the cut
    bank: Bank


class State(NamedTuple):
    weights: Weights  # only those that change
    optimizer: Any
    step: Array
    seed: Array
    learning_rate: Array
    recipe: Recipe


def initial_state(
    model: Model,
    frozen: Weights,
    weights: Weights,
    seed: Array,
    learning_rate: Array,
    recipe: Recipe,
) -> State:
    every = frozen | weights
    moments = optimizer({path: model.labels[path] for path in every}, learning_rate).init(every)
    return State(weights, moments, jnp.zeros((), jnp.int32), seed, learning_rate, recipe)


def train_step(
    model: Model, shared: Shared, state: State, batch: Batch
) -> tuple[State, tuple[Array, Array]]:
    """One update. Outputs each row's loss and margin."""
    key = jax.random.fold_in(jax.random.key(state.seed), state.step)
    keys = {
        stage.name: jax.random.fold_in(key, index)
        for index, stage in enumerate(model.stages)
        if stage.name in model.training_stages
    }
    mode = Mode(batch.real, on_batch=model.training_norms, keys=keys)

    def losses_of(logits: Array) -> Array:
        return row_losses(state.recipe, margin(logits), batch.labels)

    def objective(weights: Weights) -> tuple[Array, tuple[Array, Output]]:
        output = _forward(model, shared, weights, batch, mode)
        losses = losses_of(output.value)
        side = sum(weight * losses_of(logits) for weight, logits in output.auxiliary)
        total = jnp.where(batch.real > 0, losses + side, 0).sum()
        return total / jnp.maximum(batch.real.sum(), 1), (losses, output)

    gradients, (losses, output) = jax.grad(objective, has_aux=True)(state.weights)
    gradients |= jax.tree.map(jnp.zeros_like, shared.frozen)
    rate = state.learning_rate * rate_factor(state.recipe, state.step)
    transform = optimizer({path: model.labels[path] for path in gradients}, rate)
    with jax.numpy_dtype_promotion("standard"):  # optax raises a float to an integer power
        updates, moments = transform.update(gradients, state.optimizer)
    weights = {path: value + updates[path] for path, value in state.weights.items()}
    for path, seen in output.moments.items():
        weights[path] = _MOMENTUM * weights[path] + (1 - _MOMENTUM) * seen
    updated = state._replace(weights=weights, optimizer=moments, step=state.step + 1)
    # Adam moves weights even on a zero gradient, so an empty batch must keep the whole state.
    return optax.tree.where(batch.real.any(), updated, state), (losses, margin(output.value))


def score_step(model: Model, shared: Shared, state: State, batch: Batch) -> tuple[State, Array]:
    """Outputs each row's margin, in inference mode."""
    return state, margin(_forward(model, shared, state.weights, batch, Mode()).value)


def probe_step(model: Model, shared: Shared, state: State, batch: Batch) -> tuple[State, Weights]:
    """Outputs the mean and variance that each added normalisation will see."""
    source = {path: value for path, value in state.weights.items() if path in model.outline.weights}
    mode = Mode(batch.real, probed=model.added_norms)
    return state, _forward(model, shared, source, batch, mode).moments


def _forward(model: Model, shared: Shared, weights: Weights, batch: Batch, mode: Mode) -> Output:
    x = read_bank(shared.bank, batch.rois, batch.views, batch.angles, model.dtype)
    return run_stages(model.stages[shared.bank.cut :], shared.frozen | weights, x, mode)


def margin(logits: Array) -> Array:
    """The log-odds of malignancy. Unlike a float32 probability, it never saturates into ties."""
    return logits[:, 1].astype(jnp.float32) - logits[:, 0].astype(jnp.float32)


def probability(margins: np.ndarray) -> np.ndarray:
    """The logistic function, in float64."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-margins.astype(np.float64)))
