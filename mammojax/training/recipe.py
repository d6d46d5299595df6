"""The loss and the course of the learning rate. They are values, so replicas stack across them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float

from mammojax.training.replicas import Replica

_ROBUSTNESS = 0.7  # Zhang and Sabuncu's q


class Recipe(NamedTuple):
    """The default is plain cross-entropy at a constant rate."""

    benign_weight: Any = 1.0
    malignant_weight: Any = 1.0
    generalised: Any = False
    warm_up_steps: Any = 0
    cosine_steps: Any = 0  # 0 keeps the rate constant


def recipe_of(replica: Replica) -> Recipe:
    """Class weights count the labels as trained on, and average 1 over the training ROIs."""
    train, recipe = replica.config.train, Recipe()
    if train.class_weights:
        counts = np.bincount(replica.labels[replica.fold.train], minlength=2)
        recipe = Recipe(*(counts.sum() / (2 * np.maximum(counts, 1))))
    if train.schedule == "cosine":
        steps = replica.steps_per_epoch
        recipe = recipe._replace(warm_up_steps=steps, cosine_steps=train.epochs * steps)
    return recipe._replace(generalised=train.loss == "generalised")


def row_losses(recipe: Recipe, margins: Float[Array, " batch"], labels: Array) -> Array:
    """Cross-entropy, or its generalised form (1 - p^q) / q (Zhang and Sabuncu 2018).

    That scales a row's gradient by p^q, where p is the probability given to its label.
    """
    entropy = optax.sigmoid_binary_cross_entropy(margins, labels.astype(jnp.float32))
    bounded = -jnp.expm1(-_ROBUSTNESS * entropy) / _ROBUSTNESS
    weights = jnp.where(labels == 1, recipe.malignant_weight, recipe.benign_weight)
    return weights * jnp.where(recipe.generalised, bounded, entropy)


def rate_factor(recipe: Recipe, step: Array) -> Array:
    """What the learning rate is multiplied by at a step, counted from 0."""
    counts = (step, recipe.warm_up_steps, recipe.cosine_steps)
    done, warm_up, total = jax.tree.map(lambda count: jnp.asarray(count, jnp.float32), counts)
    rising = jnp.minimum((done + 1) / jnp.maximum(warm_up, 1), 1)
    return jnp.where(
        total > 0, rising * (1 + jnp.cos(jnp.pi * done / jnp.maximum(total, 1))) / 2, 1
    )
