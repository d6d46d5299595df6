"""The optax transformation that trains a replica, and the numbers that replicas may differ in."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import unflatten_dict
from jax import Array

from mammojax.config.settings import TrainSettings
from mammojax.errors import unknown
from mammojax.training.freezing import KERNEL

type MakeOptimizer = Callable[[Any], optax.GradientTransformation]
# A replica's numeric settings. They are arguments of the step, so replicas stack across them.
type Values = dict[str, Any]

# These treat each weight by itself, so each stage can have its own copy.
ELEMENTWISE = ("adam", "adamw", "adamax", "adagrad", "lion", "nadam", "radam", "rmsprop", "sgd")
# The value with which a setting does nothing.
_NEUTRAL: Values = {
    "weight_decay": 0,
    "clip_norm": np.inf,
    "stage_decay": 1,
    "class_weights": (1, 1),
    "cosine": (0, 0),
}


def named_optimizer(name: str) -> MakeOptimizer:
    """One of optax's. Its own weight decay is off, so that `train.weight_decay` is all there is."""
    parameters = {
        each: list(inspect.signature(function).parameters)
        for each, function in vars(optax).items()
        if inspect.isfunction(function) and not each.startswith(("scale_", "_"))
    }
    names = [each for each in parameters if parameters[each][:1] == ["learning_rate"]]
    if name not in names:
        raise unknown("train.optimizer", name, names)
    options = {"weight_decay": 0.0} if "weight_decay" in parameters[name] else {}
    return functools.partial(getattr(optax, name), **options)


def transformation(
    make: MakeOptimizer, labels: Mapping[str, str], values: Values, step: Array
) -> optax.GradientTransformation:
    """The optimiser on all weights in `labels`, then each label's weight decay and rate."""
    rate = values["learning_rate"]
    rate = rate * _cosine(step, *values["cosine"]) if "cosine" in values else rate

    def of_label(label: str) -> optax.GradientTransformation:
        kind, distance = label.split()
        transforms = [optax.identity()]
        if kind == KERNEL and "weight_decay" in values:
            transforms.append(optax.add_decayed_weights(-rate * values["weight_decay"]))
        if "stage_decay" in values:
            transforms.append(optax.scale(values["stage_decay"] ** int(distance)))
        return optax.chain(*transforms)

    by_label = {label: of_label(label) for label in labels.values()}
    nested = unflatten_dict(dict(labels), sep="/")
    return optax.chain(make(rate), optax.multi_transform(by_label, nested))


def numeric_settings(train: TrainSettings, labels: np.ndarray, steps_per_epoch: int) -> Values:
    """A replica's values. Class weights average 1 over `labels`, the ones that it trains on."""
    values: Values = _NEUTRAL | {"learning_rate": train.learning_rate}
    values |= {"weight_decay": train.weight_decay, "stage_decay": train.stage_decay}
    if train.clip_norm is not None:
        values["clip_norm"] = train.clip_norm
    if train.class_weights:
        values["class_weights"] = len(labels) / (2 * np.bincount(labels, minlength=2).clip(1))
    if train.schedule == "cosine":
        values["cosine"] = (steps_per_epoch, train.epochs * steps_per_epoch)
    return {name: np.asarray(value, np.float32) for name, value in values.items()}


def values_in_use(trials: Sequence[TrainSettings]) -> tuple[str, ...]:
    """Those that do something in any of the trials. The step is traced without the others."""
    each = [numeric_settings(train, np.array([0, 0, 1]), 1) for train in trials]
    used = (name for name in _NEUTRAL if any((v[name] != _NEUTRAL[name]).any() for v in each))
    return "learning_rate", *used


def _cosine(step: Array, warm_up: Array, total: Array) -> Array:
    """Up over `warm_up` steps, and down to 0 at `total`. Constant if that is 0."""
    done = step.astype(jnp.float32)
    rising = jnp.minimum((done + 1) / jnp.maximum(warm_up, 1), 1)
    falling = (1 + jnp.cos(jnp.pi * done / jnp.maximum(total, 1))) / 2
    return jnp.where(total > 0, rising * falling, 1)
