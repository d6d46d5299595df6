"""Stages: the one abstraction that freezing, caching, RMSD and checkpoints are written against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array
from jaxtyping import Float

from mammojax.models.layers import MID_GREY

# A flat pytree, by path: `inception_3a/5x5/kernel`. Values are JAX or NumPy arrays.
Weights = dict[str, Any]
Shape = tuple[int, ...]
AUXILIARY = "auxiliary"


@dataclass(frozen=True)
class Auxiliary:
    """A classifier on a stage's output, whose loss joins the main one."""

    module: nn.Module
    loss_weight: float


@dataclass(frozen=True)
class Stage:
    name: str
    module: nn.Module
    pooled: bool = False  # ends in the average over all positions
    auxiliary: Auxiliary | None = None


@dataclass(frozen=True)
class Mode:
    """How stages run. The default is inference."""

    rows: Float[Array, " batch"] | None = None  # 1 for an ROI, 0 for padding
    on_batch: Sequence[str] = ()  # layers that normalise by the batch's own statistics
    probed: Sequence[str] = ()  # layers that only report their statistics
    keys: Mapping[str, Array] | None = None  # a dropout key for each stage that trains


class Output(NamedTuple):
    value: Array
    auxiliary: list[tuple[float, Array]]  # loss weight and logits
    moments: Weights  # `<layer>/mean` and `<layer>/variance` of the layers named in `Mode`


def run_stages(
    stages: Sequence[Stage], weights: Weights, x: Array, mode: Mode | None = None
) -> Output:
    """Runs stages on an activation, whose second-last axis is the batch."""
    mode = mode or Mode()
    collections = {
        "weights": weights,
        "batch": {f"{layer}/rows": mode.rows for layer in mode.on_batch},
        "probe": {f"{layer}/rows": mode.rows for layer in mode.probed},
    }
    auxiliary, moments = [], {}

    def apply(module: nn.Module, path: str, x: Array, key: Array | None) -> Array:
        variables = {name: _subtree(flat, path) for name, flat in collections.items()}
        rngs = {} if key is None else {"dropout": key}
        # A GPU would otherwise round float32 products to 10 bits.
        with jax.default_matmul_precision("highest" if x.dtype == jnp.float32 else "default"):
            y, changed = module.apply(variables, x, rngs=rngs, mutable="moments")
        moments.update(flat_under(changed.get("moments", {}), path))
        return y

    for stage in stages:
        key = (mode.keys or {}).get(stage.name)
        x = apply(stage.module, stage.name, x, key)
        if stage.auxiliary and (key is not None or mode.probed):
            logits = apply(stage.auxiliary.module, f"{stage.name}/{AUXILIARY}", x, key)
            auxiliary.append((stage.auxiliary.loss_weight, logits))
        if stage.pooled:
            x = pool_positions(x)
    return Output(x, auxiliary, moments)


def pool_positions(x: Array) -> Float[Array, "batch channel"]:
    return x.mean(axis=range(x.ndim - 2))


def from_pixels(pixels: Float[Array, "batch h w"], dtype: Any = jnp.float32) -> Array:
    """Grey values as the first stage's input."""
    return (pixels - MID_GREY).astype(dtype).transpose(1, 2, 0)[..., None]


def stage_of(path: str) -> str:
    return path.partition("/")[0]


def layer_of(path: str) -> str:
    return path.rpartition("/")[0]


def _subtree(flat: Weights, path: str) -> dict[str, Any]:
    start = f"{path}/"
    below = {
        name.removeprefix(start): leaf for name, leaf in flat.items() if name.startswith(start)
    }
    return unflatten_dict(below, sep="/")


def flat_under(tree: Any, path: str) -> Weights:
    return {f"{path}/{name}": leaf for name, leaf in flatten_dict(tree, sep="/").items()}
