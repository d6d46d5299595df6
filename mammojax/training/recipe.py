"""The code that a training step is made of. What ships and what a user wrote enter alike."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import unflatten_dict

from mammojax.config.code import OwnCode, blamed
from mammojax.config.settings import Settings, TrainSettings
from mammojax.errors import UserError, unknown
from mammojax.models.fingerprint import Code, example, fingerprint
from mammojax.models.own import HEAD
from mammojax.models.stages import Shape
from mammojax.training.augmentations import other_scanner, turn_and_flip
from mammojax.training.losses import LOSSES
from mammojax.training.model import Model
from mammojax.training.optimizer import ELEMENTWISE, named_optimizer

LINEAR_HEAD = ("head/logits/kernel", "head/logits/bias")


@dataclass(frozen=True)
class Recipe:
    """All that a step is traced with. Replicas with equal recipes can share a compiled step."""

    model: Model
    loss: Code
    optimizer: Code
    augmentations: tuple[Code, ...]  # applied in turn; with none, training draws the fixed views
    soft: bool = False  # whether it learns `Batch.targets` in place of the labels

    @property
    def splits_by_stage(self) -> bool:
        """Any other optimiser may look at all weights together, and so has to see them so."""
        return self.optimizer.digest in ELEMENTWISE

    @property
    def own_code(self) -> dict[str, Code]:
        """The user's parts, by what messages call them."""
        parts = {"train.loss": self.loss, "train.optimizer": self.optimizer}
        parts |= {"augment.function": self.augmentations[-1]} if self.augmentations else {}
        return own_stages(self.model) | {key: code for key, code in parts.items() if code.sample}


def own_stages(model: Model) -> dict[str, Code]:
    return {
        "model.head" if stage.name == HEAD else f"stage {stage.name}": stage.code
        for stage in model.stages
        if isinstance(stage.code, Code)
    }


def make_recipe(settings: Settings, model: Model) -> Recipe:
    """Tries the user's functions, so that a mistake shows before anything trains."""
    train, augment = settings.train, settings.augment
    augmentations = [Code(turn_and_flip, "turn_and_flip")] * augment.online
    if strength := augment.scanner:
        other = functools.partial(other_scanner, strength=strength)
        augmentations.append(Code(other, f"other_scanner {strength}"))
    if augment.function is not None:
        augmentations.append(_augmentation(augment.function, model.size))
    if train.average_from and train.stop == "early":
        raise UserError(
            "train.stop=early keeps one epoch's weights, and train.average_from the mean of "
            "several. Set train.stop to never or plateau, or unset train.average_from."
        )
    if train.solve:
        _check_solvable(settings, model, bool(augmentations))
    trained = model.changing.keys() - model.statistics(model.changing).keys()
    shapes = tuple((path, model.shapes[path]) for path in sorted(trained))
    optimizer = _optimizer(train.optimizer, shapes if isinstance(train.optimizer, OwnCode) else ())
    return Recipe(model, _loss(train.loss), optimizer, tuple(augmentations), bool(train.targets))


def _check_solvable(settings: Settings, model: Model, augmented: bool) -> None:
    train, linear = settings.train, model.changing.keys() == set(LINEAR_HEAD)
    obstacles = {
        "model.freeze=all, with no head of your own and a model.tap on AlexNet and VGG": not linear
        or settings.model.head is not None,
        "no augmentation": augmented,
        "train.loss and train.optimizer at their defaults": (train.loss, train.optimizer)
        != (TrainSettings.loss, TrainSettings.optimizer),
        "a train.stop other than early": train.stop == "early",
    }
    for need in (need for need, unmet in obstacles.items() if unmet):
        raise UserError(
            f"train.solve fits a linear head on frozen stages, so it needs {need}. Or set "
            "train.solve=False."
        )


@functools.cache
def _loss(loss: str | OwnCode) -> Code:
    if isinstance(loss, str):
        if loss not in LOSSES:
            raise unknown("train.loss", loss, LOSSES)
        return Code(LOSSES[loss], loss)
    rows = 7

    def uses(last: float = 0) -> Any:
        logits, labels = 3 * example(rows, 2).at[-1, 0].add(last), jnp.arange(rows) % 2
        losses, pullback = jax.vjp(lambda logits: loss.value(logits, labels), logits)
        _require_shape(losses, (rows,), f"for {rows} rows")
        return losses, pullback(jnp.ones_like(losses))

    signature = "Write loss(logits[batch, 2], labels[batch]), and return each row's loss."
    with blamed("train.loss", signature), jax.numpy_dtype_promotion("standard"):
        code = fingerprint(loss.value, uses)
        losses = jax.jit(lambda last: uses(last)[0][:-1])
        if not np.allclose(losses(0.0), losses(2.0), equal_nan=True):
            raise ValueError("one row's loss depends on another, which may only pad the batch")
    return code


@functools.cache
def _augmentation(function: Any, size: int) -> Code:
    augment: Callable[..., Any] = getattr(function, "value", function)

    def one(key: jax.Array) -> jax.Array:
        image = augment(key, 127.5 * (example(size, size) + 1))
        _require_shape(image, (size, size), f"for a picture of {size} x {size}")
        return image

    signature = "Write augment(key, image[h, w]) in JAX, and return a picture of that shape."
    with blamed("augment.function", signature):
        return fingerprint(augment, lambda: jax.vmap(one)(jax.random.split(jax.random.key(0), 8)))


@functools.cache
def _optimizer(optimizer: str | OwnCode, shapes: tuple[tuple[str, Shape], ...]) -> Code:
    make = named_optimizer(optimizer) if isinstance(optimizer, str) else optimizer.value
    if optimizer in ELEMENTWISE:
        return Code(make, str(optimizer))

    def uses() -> Any:
        flat = {path: example(*shape) for path, shape in shapes or [("head/kernel", (3, 2))]}
        params, transformation = unflatten_dict(flat, sep="/"), make(example() / 10)
        if not isinstance(transformation, optax.GradientTransformation):
            raise ValueError(f"it returns a {type(transformation).__name__}")
        state = transformation.init(params)
        for scale in (1.0, -0.5):
            gradients = optax.tree.scale(scale, jax.tree.map(jnp.cos, params))
            updates, state = _without_loss(transformation, gradients, state, params)
            params = optax.apply_updates(params, updates)
        return updates

    signature = "Give a function of the learning rate, such as lambda rate: optax.adamw(rate)."
    with blamed("train.optimizer", signature):
        if isinstance(make, optax.GradientTransformation):
            raise ValueError("it is an optimiser already, so train.learning_rate cannot reach it")
        code = fingerprint(make, uses)
    return Code(make, optimizer) if isinstance(optimizer, str) else code


def _without_loss(transformation: optax.GradientTransformation, *arguments: Any) -> Any:
    try:
        return transformation.update(*arguments)
    except TypeError as error:
        if "'value" not in str(error):
            raise
        raise UserError(
            "train.optimizer needs the value of the loss, as line searches, Polyak's steps and "
            "plateau schedules do. Choose an optimiser that takes only gradients and weights."
        ) from error


def _require_shape(result: Any, shape: Shape, given: str) -> None:
    if getattr(result, "shape", None) != shape:
        found = f"the shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
        raise ValueError(f"it returns {found} {given}")
