"""Runs a one-replica step for many replicas: `vmap` on each device, `shard_map` across them."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mammojax.models.ops.backend import compile_network, on_cpu
from mammojax.terminal import Advance
from mammojax.training.batches import Batch
from mammojax.training.planner import Plan
from mammojax.training.step import Call, Shared, train_step

_EVERYWHERE, _BY_REPLICA = PartitionSpec(), PartitionSpec("replica")


def share(plan: Plan, tree: Any) -> Any:
    """Puts a copy on every device."""
    return jax.device_put(tree, NamedSharding(_mesh(plan.devices), _EVERYWHERE))


def deal(plan: Plan, tree: Any) -> Any:
    """Gives each device its replicas' part of the leading axis."""
    return jax.device_put(tree, NamedSharding(_mesh(plan.devices), _BY_REPLICA))


def stack(plan: Plan, trees: Sequence[Any]) -> Any:
    """Replicas side by side on the devices. Places that none takes repeat the last, and idle."""
    full = [*trees, *[trees[-1]] * (plan.stack - len(trees))]
    return jax.tree.map(lambda *leaves: deal(plan, _joined(leaves)), *full)


def unstack(tree: Any, count: int) -> list[Any]:
    """The first `count` replicas. A single GPU keeps them, since most go into the next stack."""
    leaves, structure = jax.tree.flatten(tree)
    if on_cpu() or len(leaves[0].devices()) > 1:
        leaves = jax.device_get(leaves)
    parts = [
        jnp.unstack(x) if isinstance(x, jax.Array) else [row.copy() for row in x] for x in leaves
    ]
    return [jax.tree.unflatten(structure, [each[i] for each in parts]) for i in range(count)]


def compiled(plan: Plan) -> Call:
    """Makes each part of a step a program of its own."""
    return lambda part, *static: _program(part, static, plan.devices)


def run_step(
    step: Callable[..., Any], static: Hashable, plan: Plan, call: Call, *arguments: Any
) -> Any:
    """One batch of [replica, batch], as a chain of parts or as one program."""
    return step(static, *arguments, call) if plan.chained else call(step, static)(*arguments)


def run_steps(
    step: Callable[..., Any],
    static: Hashable,
    plan: Plan,
    shared: Shared,
    own: Any,
    batches: Batch,
    advance: Advance = lambda share: None,
    call: Call | None = None,
) -> tuple[Any, Any]:
    """Runs batches of [replica, step, batch] and gives outputs of [replica, step, ...] on the host.

    `train_step` consumes `own`, and its successor is returned. `advance` is told each share of the
    work that is done.
    """
    call, steps, uploaded = call or compiled(plan), batches.real.shape[1], deal(plan, batches)
    if plan.scan:
        state, output = call(_scan, step, static)(shared, own, uploaded)
        advance(1)
        return state or own, jax.device_get(output)
    outputs: list[Any] = []
    for index in range(steps):
        batch = call(_batch_at)(np.int32(index), uploaded)
        output = run_step(step, static, plan, call, shared, own, batch)
        if step is train_step:
            before, (own, output) = own, output
            # The caller's name for the old state would keep it in memory.
            jax.tree.map(lambda array: array.delete(), (before.params, before.opt_state))
        jax.block_until_ready(outputs[-1:])  # one step behind, so the device never waits
        outputs.append(output)
        advance(1 / steps)
    return own, jax.tree.map(lambda *parts: np.stack(parts, axis=1), *jax.device_get(outputs))


def traced_only(plan: Plan, found: Callable[[Hashable, Any], None]) -> Call:
    """A `call` on shapes alone, which hands `found` each program's identity and trace."""

    def placed(tree: Any, spec: PartitionSpec) -> Any:
        where = NamedSharding(_mesh(plan.devices), spec)
        shapes = jax.tree.map(jax.typeof, tree)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where, weak_type=x.weak_type),
            shapes,
        )

    def trace(part: Callable[..., Any], static: tuple[Any, ...], shared: Any, *own: Any) -> Any:
        arguments = placed(shared, _EVERYWHERE), *placed(own, _BY_REPLICA)
        leaves, structure = jax.tree.flatten(arguments)
        traced = _program(part, static, plan.devices).trace(*arguments)
        found((part, static, structure, *leaves), traced)
        return traced.out_info

    return lambda part, *static: functools.partial(trace, part, static)


@functools.cache
def _mesh(devices: int) -> Mesh:
    return Mesh(np.array(jax.local_devices()[:devices]), ("replica",))


@functools.cache
def _program(part: Callable[..., Any], static: tuple[Any, ...], devices: int) -> Any:
    """Maps a part over the leading axis of all its arrays but the first."""

    def on_device(shared: Any, own: tuple[Any, ...]) -> Any:
        one = functools.partial(part, *static, shared)
        if len(jax.tree.leaves(own)[0]) > 1:
            return jax.vmap(one)(*own)
        # Under `vmap`, even one replica's convolutions would become slow grouped ones.
        alone = one(*jax.tree.map(lambda leaf: jax.lax.squeeze(leaf, (0,)), own))
        return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), alone)

    def stacked(shared: Any, *own: Any) -> Any:
        if devices == 1:  # `shard_map` would only add to the time of tracing and compiling
            return on_device(shared, own)
        specs: dict[str, Any] = {"in_specs": (_EVERYWHERE, _BY_REPLICA), "out_specs": _BY_REPLICA}
        return jax.shard_map(on_device, mesh=_mesh(devices), check_vma=False, **specs)(shared, own)

    step = static[0] if part is _scan else part
    stacked.__name__ = step.__name__.lstrip("_")  # as profiles and the compilation cache show it
    # To update Adam's arrays in place, XLA on a CPU would first copy them all.
    donated = 1 if step is train_step and not on_cpu() else ()
    by_replica = NamedSharding(_mesh(devices), _BY_REPLICA)
    return compile_network(stacked, donate_argnums=donated, out_shardings=by_replica)


def _scan(step: Callable[..., Any], static: Any, shared: Shared, own: Any, batches: Batch) -> Any:
    if step is train_step:
        return jax.lax.scan(functools.partial(step, static, shared), own, batches)
    return None, jax.lax.map(functools.partial(step, static, shared, own), batches)


def _batch_at(index: jax.Array, batches: Batch) -> Batch:
    return jax.tree.map(lambda field: field[index], batches)


def _joined(leaves: Sequence[Any]) -> Any:
    on_device = any(isinstance(leaf, jax.Array) for leaf in leaves)
    return _joined_on_device(leaves) if on_device else np.stack(leaves)


_joined_on_device = jax.jit(jnp.stack)
