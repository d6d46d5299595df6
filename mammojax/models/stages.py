"""Stages: the one abstraction that freezing, caching, RMSD and checkpoints are written against.

Between stages, the batch is the second-last axis of every activation.
"""

import ast
import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array
from jaxtyping import Float

from mammojax.models.layers import MID_GREY, Unit, flatten
from mammojax.models.mode import INFERENCE, Mode, path_of, supplied
from mammojax.models.ops.backend import plain_operations
from mammojax.models.traces import kept_trace

# A flat pytree, by path: `inception_3a/5x5/kernel`. Values are JAX or NumPy arrays.
Weights = dict[str, Any]
Shape = tuple[int, ...]
AUXILIARY = "auxiliary"


class Auxiliary(NamedTuple):
    """A classifier on a stage's output, whose loss joins the main one."""

    module: nn.Module
    loss_weight: float


@dataclass(frozen=True, eq=False)
class Stage:
    """A named module. Equal stages share their traces, compiled programs and cached features."""

    name: str
    module: nn.Module
    pooled: bool = False  # ends in the average over all positions
    auxiliary: Auxiliary | None = None
    added_norms: tuple[str, ...] = ()  # the layers that `model.batch_norm` gave normalisation
    stock: bool = False  # made of Flax's own layers, which take the batch first
    reads_pixels: bool = False  # a stock stage that starts from grey values of 0-255
    covariates: int = 0  # how many columns of `Mode.covariates` join its input
    code: Hashable = None  # stands for a module of the user's in every comparison

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stage) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    @property
    def identity(self) -> tuple[Any, ...]:
        weight = self.auxiliary and self.auxiliary.loss_weight
        modules = (self.code, weight) if self.code else (self.module, self.auxiliary)
        inputs = self.stock, self.reads_pixels, self.covariates
        return self.name, *modules, self.pooled, self.added_norms, *inputs

    @property
    def description(self) -> str:
        """Text that determines what it computes, in any process. Empty for code of the user's."""
        shipped = type(self.module).__module__.startswith("mammojax.")
        return repr(self.identity) if shipped and not self.code else ""

    @property
    def side(self) -> Stage:
        """The auxiliary classifier as a stage, which reads this one's output before pooling."""
        assert self.auxiliary
        return Stage(
            f"{self.name}/{AUXILIARY}",
            self.auxiliary.module,
            added_norms=_below(self.added_norms, AUXILIARY),
            code=self.code and (self.code, AUXILIARY),
        )


class Variables(NamedTuple):
    """What a stage holds and makes for one ROI. Paths are within the stage."""

    places: dict[str, tuple[str, ...]]  # of each weight: its collection, then its nested keys
    shapes: dict[str, Shape]
    output: Shape  # before any pooling
    layers: dict[str, Shape]  # the output of each convolution and dense layer
    plain_layers: tuple[str, ...]  # the package's own with a ReLU and no batch normalisation


def run_stage(
    stage: Stage, weights: Weights, x: Array, mode: Mode = INFERENCE, key: Array | None = None
) -> tuple[Array, Weights]:
    """A stage's output before any pooling, and its running statistics afterwards.

    `mode.on_batch` has whole paths here. `key` is for dropout.
    """
    places = variables_of(stage, per_roi(x)).places
    variables = {place: weights[f"{stage.name}/{path}"] for path, place in places.items()}
    if stage.stock:  # Flax's layers compute in the wider type of their input and their weights
        variables = {p: w.astype(x.dtype) if p[0] == "params" else w for p, w in variables.items()}
    mode = replace(mode, on_batch=_below(mode.on_batch, stage.name))
    rngs = {} if key is None else {"dropout": key}
    mutable = ["batch_stats"] if mode.train or mode.calibrate else []
    apply = functools.partial(stage.module.apply, unflatten_dict(variables), rngs=rngs)
    y, changed = _call(stage, functools.partial(apply, mutable=mutable), x, mode)
    statistics = flatten_dict(changed.get("batch_stats", {}), sep="/")
    return y, {f"{stage.name}/{path}": value for path, value in statistics.items()}


def run_stages(stages: Sequence[Stage], weights: Weights, x: Array) -> Array:
    """Runs stages in inference mode."""
    for stage in stages:
        x = run_stage(stage, weights, x)[0]
        x = pool_positions(x) if stage.pooled else x
    return x


def initialise(stage: Stage, shape: Shape, key: Array) -> tuple[Array, dict[tuple[str, ...], Any]]:
    """The output for one blank ROI, and what the module's own initialisers give, by place."""
    init = functools.partial(stage.module.init_with_output, {"params": key, "dropout": key})
    y, variables = _call(stage, init, jnp.zeros((*shape[:-1], 1, shape[-1])), Mode(train=True))
    return y, flatten_dict(nn.unbox(variables))


def variables_of(stage: Stage, shape: Shape) -> Variables:
    """For an input of this shape, found without computing anything."""
    return _variables(replace(stage, name="", pooled=False, auxiliary=None), shape)


@functools.cache
def _variables(stage: Stage, shape: Shape) -> Variables:
    if not stage.description:
        return _traced_variables(stage, shape)
    key = "variables", stage.description, shape
    text = kept_trace(key, lambda: repr(tuple(_traced_variables(stage, shape))).encode())
    return Variables(*ast.literal_eval(text.decode()))


def _traced_variables(stage: Stage, shape: Shape) -> Variables:
    layers: dict[str, Shape] = {}
    plain = []

    def note(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        y, layer = call(*args, **kwargs), context.module
        if context.method_name == "__call__" and isinstance(y, Array) and y.ndim > 1:
            if layer.has_variable("params", "kernel"):
                layers[path_of(layer)] = y.shape[1:] if stage.stock else per_roi(y)
            if isinstance(layer, Unit) and layer.relu and layer.norm is None:
                plain.append(path_of(layer))
        return y

    # The plain operations give the same shapes from a far shorter trace.
    with plain_operations(True), nn.intercept_methods(note):
        y, variables = jax.eval_shape(lambda: initialise(stage, shape, jax.random.key(0)))
    places = dict(sorted(("/".join(place[1:]), place) for place in variables))
    shapes = {path: variables[place].shape for path, place in places.items()}
    return Variables(places, shapes, per_roi(y), layers, tuple(sorted(plain)))


def _call(stage: Stage, method: Callable[..., Any], x: Array, mode: Mode) -> tuple[Array, Any]:
    """Calls a module's `init` or `apply` in its own layout."""
    dtype, batch = x.dtype, x.shape[-2]
    if stage.reads_pixels:
        x = (x.astype(jnp.float32) + MID_GREY).astype(dtype)
    if stage.covariates:
        more = jnp.zeros((batch, stage.covariates)) if mode.covariates is None else mode.covariates
        x = jnp.concatenate([flatten(x), more.astype(dtype)], axis=1)
    # A GPU would otherwise round float32 products to 10 bits.
    precision = jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default")
    with precision, supplied(replace(mode, added_norms=stage.added_norms)):
        if not stage.stock:
            return method(x)
        with jax.numpy_dtype_promotion("standard"):  # which Flax's layers rely on
            y, variables = method(jnp.moveaxis(x, -2, 0))
    if not isinstance(y, Array) or y.ndim < 2 or y.shape[0] != batch:
        given = f"the shape {y.shape}" if isinstance(y, Array) else f"a {type(y).__name__}"
        raise ValueError(
            f"it returns {given} for a batch of {batch}. Return one array, with the batch first "
            "and the channels last"
        )
    return jnp.moveaxis(y, 0, -2).astype(dtype), variables


def pool_positions(x: Array) -> Float[Array, "batch channel"]:
    return x.mean(axis=range(x.ndim - 2))


def from_pixels(pixels: Float[Array, "batch h w"], dtype: Any = jnp.float32) -> Array:
    """Grey values as the first stage's input."""
    return (pixels - MID_GREY).astype(dtype).transpose(1, 2, 0)[..., None]


def per_roi(activation: Any) -> Shape:
    return (*activation.shape[:-2], activation.shape[-1])


def stage_of(path: str) -> str:
    return path.partition("/")[0]


def layer_of(path: str) -> str:
    return path.rpartition("/")[0]


def of_stage(weights: Weights, stage: Stage) -> Weights:
    return {path: value for path, value in weights.items() if stage_of(path) == stage.name}


def _below(paths: Collection[str], parent: str) -> tuple[str, ...]:
    inside = (path for path in paths if f"{path}/".startswith(f"{parent}/"))
    return tuple(path[len(parent) + 1 :] for path in inside)
