"""From a model's weights to scores. Training, `predict` and an export all score through here."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import Array

from mammojax.models.stages import Stage, Weights, of_stage
from mammojax.training.batches import Batch
from mammojax.training.losses import margin
from mammojax.training.model import Model
from mammojax.training.step import Call, Shared, covariates_for, directly, infer_stage, read_batch


def score_stages(
    stages: Sequence[Stage],
    frozen: Weights,
    own: Weights,
    x: Array,
    covariates: Any,
    call: Call = directly,
) -> Array:
    """Each row's margin in inference mode, from the input of the first of `stages`."""
    for stage in stages:
        weights = of_stage(frozen, stage), of_stage(own, stage)
        x = call(infer_stage, stage)(*weights, x, covariates_for(stage, covariates))
    return call(_margin)(None, x)


def score_step(
    model: Model, shared: Shared, own: Weights, batch: Batch, call: Call = directly
) -> Array:
    """The margins of a batch from the bank."""
    x = call(read_batch, (), model.dtype)(shared.bank, batch, None)
    return score_stages(
        model.stages[shared.bank.cut :], shared.frozen, own, x, batch.covariates, call
    )


def mean_probability(margins: Any, views: int) -> Any:
    """Each ROI's score, from the margins of its views in turn along the last axis.

    NumPy's are worked on in float64, where sure scores do not saturate into ties.
    """
    numpy = margins.__array_namespace__()
    margins = margins if isinstance(margins, jax.Array) else margins.astype(float)
    probabilities = numpy.exp(-numpy.logaddexp(0.0, -margins))
    return probabilities.reshape(*margins.shape[:-1], -1, views).mean(axis=-1)


def _margin(_: None, logits: Array) -> Array:
    return margin(logits)
