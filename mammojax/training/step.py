"""One training step of one replica, made of one forward and one backward function per stage.

A step does no arithmetic itself: it hands each part to `call`. `stack.py` can therefore compile
it whole, or compile each part by itself, which the depths of a ladder then share.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from mammojax.models.fingerprint import Code
from mammojax.models.mode import Mode
from mammojax.models.stages import (
    Stage,
    Weights,
    from_pixels,
    layer_of,
    of_stage,
    pool_positions,
    run_stage,
)
from mammojax.training.batches import Batch
from mammojax.training.features import Bank, read_bank
from mammojax.training.losses import margin
from mammojax.training.optimizer import Values, transformation
from mammojax.training.recipe import Recipe

# `call(part, *static)(shared, *own)`: a part's first array argument is the same for all replicas.
type Call = Callable[..., Callable[..., Any]]
directly: Call = functools.partial
type Labels = tuple[tuple[str, str], ...]


class Shared(NamedTuple):
    """What all replicas read, and none changes."""

    frozen: Weights  # of the stages after the cut
    bank: Bank


class State(NamedTuple):
    """A replica's own. Frozen weights are not among it, so no optimiser can move them."""

    params: Weights
    batch_stats: Weights
    opt_state: tuple[Any, ...]  # one for each of `optimizer_parts`
    step: Any
    seed: Any
    values: Values

    @property
    def weights(self) -> Weights:
        return self.params | self.batch_stats


def initial_state(recipe: Recipe, state: State, call: Call = directly) -> State:
    """Gives a state the optimiser's part."""
    opt_state = tuple(
        call(_init_optimizer, recipe.optimizer, labels)(
            None, _only(state.params, labels), state.values, state.step
        )
        for labels in optimizer_parts(recipe)
    )
    return state._replace(opt_state=opt_state)


def train_step(
    recipe: Recipe, shared: Shared, state: State, batch: Batch, call: Call = directly
) -> tuple[State, tuple[Array, Array]]:
    """One update. Also gives each row's loss and margin."""
    model, clock = recipe.model, (state.seed, state.step)
    x = read_inputs(recipe, shared, batch, clock, call)

    pullbacks, sides = {}, {}
    batch_stats: Weights = {}
    for index, stage in list(enumerate(model.stages))[model.prefix :]:
        own = of_stage(state.params, stage), of_stage(state.batch_stats, stage)
        run = call(forward, stage, index, stage.name in model.training_stages)
        (x, sides[stage.name]), statistics, pullbacks[stage.name] = run(
            of_stage(shared.frozen, stage),
            *own,
            x,
            batch.real,
            clock,
            covariates_for(stage, batch.covariates),
        )
        batch_stats |= statistics

    side_weights = tuple((s.name, s.auxiliary.loss_weight) for s in model.stages if s.auxiliary)
    (dx, dsides), outputs, step = call(_loss_gradient, recipe.loss, recipe.soft, side_weights)(
        None, x, {name: sides[name] for name, _ in side_weights}, batch, state.values, state.step
    )

    gradients: Weights = {}
    for name, pullback in reversed(pullbacks.items()):
        of_params, dx = call(backward)(None, pullback, (dx, dsides.get(name)))
        gradients |= of_params

    params, opt_state = apply_gradients(recipe, state, gradients, batch.real, call)
    return State(params, batch_stats, opt_state, step, state.seed, state.values), outputs


def read_inputs(recipe: Recipe, shared: Shared, batch: Batch, clock: Any, call: Call) -> Array:
    """The batch as the first stage that trains receives it."""
    model = recipe.model
    x = call(read_batch, recipe.augmentations, model.dtype)(shared.bank, batch, clock)
    for stage in model.stages[shared.bank.cut : model.prefix]:
        x = call(infer_stage, stage)(of_stage(shared.frozen, stage), {}, x, None)
    return x


def covariates_for(stage: Stage, covariates: Any) -> Any:
    """None for a stage that takes none, whose program is then the same with and without them."""
    return covariates if stage.covariates else None


def infer_stage(stage: Stage, frozen: Weights, own: Weights, x: Array, covariates: Any) -> Array:
    y = run_stage(stage, frozen | own, x, Mode(covariates=covariates))[0]
    return pool_positions(y) if stage.pooled else y


def forward(
    stage: Stage,
    index: int,
    train: bool,
    frozen: Weights,
    params: Weights,
    batch_stats: Weights,
    x: Array,
    real: Array,
    clock: tuple[Array, Array],
    covariates: Array | None,
) -> tuple[tuple[Array, Array | None], Weights, Any]:
    """A stage's output and auxiliary logits, its new statistics, and what `backward` needs."""
    mode = Mode(train, real, on_batch=set(map(layer_of, batch_stats)), covariates=covariates)
    key = jax.random.fold_in(_step_key(clock), index)

    def run(params: Weights, x: Array) -> tuple[tuple[Array, Array | None], Weights]:
        weights = frozen | params | batch_stats
        x = x if index else jax.lax.stop_gradient(x)  # nothing needs the pixels' gradient
        y, statistics = run_stage(stage, weights, x, mode, key)
        logits, more = (
            run_stage(stage.side, weights, y, mode, key) if stage.auxiliary else (None, {})
        )
        return (pool_positions(y) if stage.pooled else y, logits), statistics | more

    outputs, pullback, statistics = jax.vjp(run, params, x, has_aux=True)
    updated = {path: statistics[path].astype(jnp.float32) for path in batch_stats}
    return outputs, optax.tree.where(real.any(), updated, batch_stats), pullback


def backward(_: None, pullback: Any, gradient: Any) -> tuple[Weights, Array]:
    """From the gradient of a stage's outputs to those of its weights and its input."""
    return pullback(gradient)


def apply_gradients(
    recipe: Recipe, state: State, gradients: Weights, real: Array, call: Call
) -> tuple[Weights, tuple[Any, ...]]:
    if "clip_norm" in state.values:
        gradients = call(_clip)(None, gradients, state.values["clip_norm"])
    params: Weights = {}
    opt_state = []
    for labels, moments in zip(optimizer_parts(recipe), state.opt_state, strict=True):
        own = _only(state.params, labels), _only(gradients, labels), moments
        updated, moments = call(_update, recipe.optimizer, labels)(
            None, *own, state.values, state.step, real
        )
        params |= updated
        opt_state.append(moments)
    return params, tuple(opt_state)


@functools.cache
def optimizer_parts(recipe: Recipe) -> list[Labels]:
    """The trained weights with their labels: by stage where the optimiser allows, or else whole."""
    model = recipe.model
    trained = {p: model.labels[p] for p in model.changing if p not in model.outline.statistics}
    parts = [of_stage(trained, s) for s in model.stages] if recipe.splits_by_stage else [trained]
    return [tuple(part.items()) for part in parts if part]


def _only(weights: Weights, labels: Labels) -> Weights:
    return {path: weights[path] for path, _ in labels}


def _step_key(clock: tuple[Array, Array]) -> Array:
    seed, step = clock
    return jax.random.fold_in(jax.random.key(seed), step)


def read_batch(
    augmentations: tuple[Code, ...], dtype: Any, bank: Bank, batch: Batch, clock: Any
) -> Array:
    if not augmentations:
        return read_bank(bank, batch.rois, batch.views, dtype)
    images = bank.values[batch.rois]
    for number, augment in enumerate(augmentations, 1):
        key = jax.random.fold_in(_step_key(clock), 2**31 - number)  # no stage has this index
        with jax.numpy_dtype_promotion("standard"):
            images = jax.vmap(augment.value)(jax.random.split(key, len(images)), images)
        images = images.astype(jnp.float32)
    return from_pixels(images, dtype)


def _loss_gradient(
    loss: Code,
    soft: bool,
    side_weights: tuple[tuple[str, float], ...],
    _: None,
    logits: Array,
    sides: dict[str, Array],
    batch: Batch,
    values: Values,
    step: Array,
) -> tuple[Any, tuple[Array, Array], Array]:
    """The mean loss's gradient, each row's loss and margin, and the count of steps after this."""

    def row_losses(logits: Array) -> Array:
        of = functools.partial(loss.value, logits.astype(jnp.float32))
        if soft:  # any loss takes a soft label as the mixture of its two classes
            benign, malignant = of(jnp.zeros_like(batch.labels)), of(jnp.ones_like(batch.labels))
            losses = (1 - batch.targets) * benign + batch.targets * malignant
        else:
            losses = of(batch.labels)
        return (
            losses * values["class_weights"][batch.labels] if "class_weights" in values else losses
        )

    def mean_loss(logits: Array, sides: dict[str, Array]) -> tuple[Array, Array]:
        losses = row_losses(logits)
        side = sum(weight * row_losses(sides[name]) for name, weight in side_weights)
        total = jnp.where(batch.real > 0, losses + side, 0).sum()
        return total / jnp.maximum(batch.real.sum(), 1), losses

    with jax.numpy_dtype_promotion("standard"):
        gradient, losses = jax.grad(mean_loss, (0, 1), has_aux=True)(logits, sides)
    return gradient, (losses, margin(logits)), jnp.where(batch.real.any(), step + 1, step)


def _clip(_: None, gradients: Weights, norm: Array) -> Weights:
    return optax.clip_by_global_norm(norm).update(gradients, optax.EmptyState())[0]


def _init_optimizer(
    optimizer: Code, labels: Labels, _: None, params: Weights, values: Values, step: Array
) -> Any:
    with jax.numpy_dtype_promotion("standard"):
        return transformation(optimizer.value, dict(labels), values, step).init(_nested(params))


def _update(
    optimizer: Code,
    labels: Labels,
    _: None,
    params: Weights,
    gradients: Weights,
    opt_state: Any,
    values: Values,
    step: Array,
    real: Array,
) -> tuple[Weights, Any]:
    with jax.numpy_dtype_promotion("standard"):  # optax raises a float to an integer power
        tx = transformation(optimizer.value, dict(labels), values, step)
        updates, new_state = tx.update(_nested(gradients), opt_state, _nested(params))
        new_params = flatten_dict(optax.apply_updates(_nested(params), updates), sep="/")
    # Adam moves weights even on a zero gradient, so an empty batch must keep the whole state.
    return optax.tree.where(real.any(), (new_params, new_state), (params, opt_state))


def _nested(weights: Weights) -> dict[str, Any]:
    """As Flax has them, which is what a user's masks expect."""
    return unflatten_dict(weights, sep="/")
