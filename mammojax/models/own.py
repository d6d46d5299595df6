"""The user's own networks and heads: declaring, checking and initialising them."""

import functools
import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mammojax.config.code import blamed, name_of
from mammojax.errors import UserError
from mammojax.models.fingerprint import example, fingerprint
from mammojax.models.mode import Mode
from mammojax.models.outline import outline
from mammojax.models.stages import (
    Shape,
    Stage,
    Weights,
    initialise,
    layer_of,
    run_stage,
    variables_of,
)

HEAD = "head"
_TAKEN = (HEAD, "all", "c0")  # `model.freeze` has other meanings for these
_ROWS = 3  # of the batch that a stage is tried on


class Network:
    """Your own network for `model.name`, made of ordinary Flax Linen modules.

    The first stage gets grey values of 0-255 as `[batch, height, width, 1]`. Each stage returns one
    array, with the batch first and the channels last, and gets `train` if its `__call__` names it.
    mammojax adds the average over positions, and the head.

    Args:
        stages: The modules by name, in order. `model.freeze`, `model.tap` and Grad-CAM take these
            names.
        name: What reports call the network. The default joins the names of the modules' classes.

    Example:
        >>> import flax.linen as nn
        >>> stem = nn.Sequential([lambda x: x / 255, nn.Conv(8, (5, 5), 2), nn.relu])
        >>> config = mammojax.default_config()
        >>> config.model.name = mammojax.Network({"stem": stem, "block": nn.Conv(16, (3, 3))})
        >>> config.model.weights = "random"
        >>> config.model.freeze = "C0"  # train every stage
        >>> mammojax.estimate_study(config)[0].replicas
        20
    """

    def __init__(self, stages: Mapping[str, nn.Module], name: str = "") -> None:
        if not isinstance(stages, Mapping) or not stages:
            raise UserError('Give Network its stages by name: Network({"stem": Stem(), ...}).')
        for stage, module in stages.items():
            if not re.fullmatch(r"[\w-]+", str(stage)) or str(stage).lower() in _TAKEN:
                raise UserError(
                    f"A stage cannot be named {stage!r}. Use letters, digits, _ and -, and none of "
                    "head, all and C0. A head of your own goes into model.head."
                )
            require_module(module, f"The stage {stage!r}")
        self.stages = {str(stage): module for stage, module in stages.items()}
        self.__name__ = name or "+".join(dict.fromkeys(map(name_of, stages.values())))


def require_module(module: Any, what: str) -> None:
    if not isinstance(module, nn.Module):
        remedy = "Call the class, as in Block(64)" if isinstance(module, type) else None
        raise UserError(
            f"{what} is {name_of(module)}, which is no Flax Linen module. "
            f"{remedy or 'Wrap a function in nn.Sequential([function])'}."
        )


@functools.cache
def identified(stages: tuple[Stage, ...], size: int) -> tuple[Stage, ...]:
    """Tries each stage of the user's, and gives it the fingerprint of what it computes."""
    known: tuple[Stage, ...] = ()
    for stage in stages:
        if stage.code:
            shape = outline(known, size).inputs[-1]
            what = "model.head" if stage.name == HEAD else f"The stage {stage.name!r}"
            with blamed(what, f"Its input is {['batch', *shape]}.".replace("'", "")):
                _check(stage, shape)
                stage = replace(stage, code=_fingerprint(stage, shape))
        known += (stage,)
    return known


def initial_weights(stage: Stage, shape: Shape, seed: int) -> Weights:
    """What a stock stage's own initialisers give, keyed by the seed and the stage's name."""
    drawn = _initialiser(stage, shape)(np.uint32(seed))
    return {path: np.asarray(value, np.float32) for path, value in drawn.items()}


@functools.cache
def _initialiser(stage: Stage, shape: Shape) -> Any:
    return jax.jit(functools.partial(_initial, stage, shape))


def _initial(stage: Stage, shape: Shape, seed: Any) -> Weights:
    key = jax.random.fold_in(jax.random.key(seed), zlib.crc32(stage.name.encode()))
    variables = initialise(stage, shape, key)[1]
    side = _initial(stage.side, variables_of(stage, shape).output, seed) if stage.auxiliary else {}
    return side | {"/".join((stage.name, *place[1:])): w for place, w in variables.items()}


def _check(stage: Stage, shape: Shape) -> None:
    found = variables_of(stage, shape)
    for path, (collection, *_) in found.places.items():
        if collection not in ("params", "batch_stats"):
            raise ValueError(f"it keeps {path} in {collection!r}. Use params or batch_stats")
        if "." in path:
            raise ValueError(f"the name {path} has a dot. Use an underscore")
    if stage.name == HEAD and found.output != (2,):
        raise ValueError(f"it returns [batch, {str(found.output).strip('(,)')}], not two logits")


def _fingerprint(stage: Stage, shape: Shape) -> Any:
    norms = [layer_of(f"{stage.name}/{path}") for path in variables_of(stage, shape).places]

    def outputs(weights: Weights, train: bool) -> Any:
        x, key = example(*shape[:-1], _ROWS, shape[-1]), jax.random.key(0)
        mode = Mode(train, jnp.ones(_ROWS), norms if train else ())
        # Weights that start at 0 would hide what comes before them.
        moved = {path: w + 0.05 * (example(*w.shape) + 0.5) for path, w in weights.items()}
        y, statistics = run_stage(stage, moved, x, mode, key if train else None)
        side = stage.auxiliary and run_stage(stage.side, moved, y, mode, key)
        return y, statistics, side

    def uses() -> Any:
        weights = _initial(stage, shape, np.uint32(0))
        trained, pullback = jax.vjp(functools.partial(outputs, train=True), weights)
        return trained, pullback(trained), outputs(weights, train=False)

    def sampled() -> Any:
        return jax.jit(outputs, static_argnums=1)(_initialiser(known, shape)(np.uint32(0)), True)

    code = fingerprint(stage.module, uses, sampled)
    known = replace(stage, code=code)
    return code
