"""Runs a one-replica step for many replicas: `vmap` on each device, `shard_map` across them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mammojax.models.ops.backend import compile_network, on_cpu
from mammojax.models.stages import Weights
from mammojax.terminal import Advance
from mammojax.training.model import Model
from mammojax.training.planner import Plan
from mammojax.training.recipe import Recipe, recipe_of
from mammojax.training.replicas import Batch, Replica, empty_batches
from mammojax.training.step import Shared, State, initial_state, train_step

Step = Callable[[Model, Shared, State, Batch], tuple[State, Any]]
_EVERYWHERE, _BY_REPLICA = PartitionSpec(), PartitionSpec("replica")


@functools.cache
def _mesh(devices: int) -> Mesh:
    return Mesh(np.array(jax.local_devices()[:devices]), ("replica",))


def share(plan: Plan, tree: Any) -> Any:
    """Puts a copy on every device."""
    return jax.device_put(tree, NamedSharding(_mesh(plan.devices), _EVERYWHERE))


def deal(plan: Plan, tree: Any) -> Any:
    """Gives each device its replicas' part of the leading axis."""
    return jax.device_put(tree, NamedSharding(_mesh(plan.devices), _BY_REPLICA))


def start_stack(
    model: Model,
    plan: Plan,
    frozen: Weights,
    replicas: Sequence[Replica],
    starts: Sequence[Weights],
) -> State:
    """The state of a full stack. Places that no replica takes repeat the last one, and idle."""
    places = [min(place, len(replicas) - 1) for place in range(plan.stack)]
    weights = {path: np.stack([starts[i][path] for i in places]) for path in model.changing}
    values = [(each.seed, each.config.train.learning_rate, recipe_of(each)) for each in replicas]
    own = deal(plan, (weights, *_own_values([values[i] for i in places])))
    return _compiled_start(model, plan.devices)(frozen, *own)


def run_steps(
    step: Step,
    model: Model,
    plan: Plan,
    shared: Shared,
    state: State,
    batches: Batch,
    advance: Advance = lambda share: None,
) -> tuple[State, Any]:
    """Runs batches of [replica, step, batch] and gives outputs of [replica, step, ...] on the host.

    The state that is passed in is consumed. `advance` is told each share of the work that is done.
    """
    compiled = compiled_steps(step, model, plan.devices)
    steps = batches.real.shape[1]
    stride = steps if plan.scan else 1
    outputs: list[Any] = []
    for first in range(0, steps, stride):
        part = Batch(*(field[:, first : first + stride] for field in batches))
        before, (state, output) = state, compiled(shared, state, part)
        jax.tree.map(lambda array: array.delete(), before)  # also where it was not donated
        jax.block_until_ready(outputs[-1:])  # one step behind, so the device never waits
        outputs.append(output)
        advance(stride / steps)
    return state, jax.tree.map(
        lambda *parts: np.concatenate(parts, axis=1), *jax.device_get(outputs)
    )


def compile_step(step: Step, model: Model, plan: Plan, shared: Shared, batch_size: int) -> None:
    """Compiles what `run_steps` will call without a `scan`, from the shapes in `shared` alone."""

    def placed(tree: Any, spec: PartitionSpec) -> Any:
        where = NamedSharding(_mesh(plan.devices), spec)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where), tree)

    weights = {
        p: jax.ShapeDtypeStruct((plan.stack, *s), np.float32) for p, s in model.changing.items()
    }
    values = _own_values([(0, 0.0, Recipe())] * plan.stack)
    state = jax.eval_shape(_compiled_start(model, plan.devices), shared.frozen, weights, *values)
    arguments = placed(shared, _EVERYWHERE), placed(state, _BY_REPLICA)
    batch = empty_batches((plan.stack, 1, batch_size))
    compiled_steps(step, model, plan.devices).lower(*arguments, batch).compile()


def _own_values(replicas: Sequence[tuple[int, float, Recipe]]) -> tuple[Any, Any, Recipe]:
    """Seeds, learning rates and recipes, by replica."""
    seeds, rates, recipes = zip(*replicas, strict=True)
    recipe = Recipe(*map(np.array, zip(*recipes, strict=True)))
    return np.array(seeds, np.uint32), np.array(rates, np.float32), recipe


@functools.cache
def compiled_steps(step: Step, model: Model, devices: int) -> Any:
    def steps(shared: Shared, state: State, batches: Batch) -> tuple[State, Any]:
        one = functools.partial(step, model, shared)
        if len(batches.real) > 1:
            return jax.lax.scan(one, state, batches)
        state, output = one(state, _only(batches))  # convolutions are slow inside a `scan`
        return state, _as_one(output)

    # To update Adam's arrays in place, XLA on a CPU would first copy them all.
    in_place = step is not train_step or not on_cpu()
    stacked = _over_replicas(steps, devices, step.__name__)
    return compile_network(stacked, donate_argnums=(1,) if in_place else ())


@functools.cache
def _compiled_start(model: Model, devices: int) -> Any:
    start = _over_replicas(functools.partial(initial_state, model), devices, "initial_state")
    return jax.jit(start, donate_argnums=1)


def _over_replicas(function: Callable[..., Any], devices: int, name: str) -> Callable[..., Any]:
    """Maps a function over the leading axis of all its arguments but the first."""

    def on_device(shared: Any, own: tuple[Any, ...]) -> Any:
        if len(jax.tree.leaves(own)[0]) > 1:
            return jax.vmap(functools.partial(function, shared))(*own)
        return _as_one(function(shared, *_only(own)))

    def stacked(shared: Any, *own: Any) -> Any:
        specs: dict[str, Any] = {"in_specs": (_EVERYWHERE, _BY_REPLICA), "out_specs": _BY_REPLICA}
        return jax.shard_map(on_device, mesh=_mesh(devices), check_vma=False, **specs)(shared, own)

    stacked.__name__ = name  # as profiles and the compilation cache show it
    return stacked


def _only(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], tree)


def _as_one(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[None], tree)
