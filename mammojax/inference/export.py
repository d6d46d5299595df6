"""A model as one StableHLO file, which runs with JAX alone."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mammojax.data.views import render_views, view_maps
from mammojax.errors import UserError
from mammojax.inference.ensemble import Ensemble
from mammojax.models.ops.backend import plain_operations
from mammojax.models.stages import from_pixels
from mammojax.storage import atomic
from mammojax.training.covariates import scaled
from mammojax.training.scoring import mean_probability, score_stages


def export_model(ensemble: Ensemble, file: str | Path) -> None:
    """Writes one replica as a file that runs with JAX alone, on a CPU or CUDA.

    The exported function takes float32 `[batch, size, size]`, already resized and scaled as in
    training, and returns scores `[batch]`. With `model.covariates`, a second input has those as in
    the manifest, `[batch, column]`, with NaN for a missing one.

    Args:
        ensemble: From `load_model`, with one `fold` and `seed`.
        file: Where to write it.

    Example:
        >>> replica = mammojax.load_model("runs/mine", fold=0, seed=0)
        >>> mammojax.export_model(replica, "mine.stablehlo")
    """
    member, *others = ensemble.members
    if others or len(member.replicas) > 1:
        raise UserError(
            "An export holds one model. Choose it in load_model with a trial, a fold and a seed."
        )
    model, views = member.model, member.views
    own, maps = member.replicas[0], view_maps([""])[0, :views]

    def score(pixels: Array, covariates: Any = None) -> Array:
        images = jnp.repeat(pixels, views, axis=0)
        seen = render_views(
            images, jnp.tile(maps, (pixels.shape[0], 1, 1)), jnp.zeros(images.shape[0])
        )
        x = from_pixels(seen, model.dtype)
        if covariates is not None:
            covariates = jnp.repeat(scaled(covariates, own), views, axis=0)
        return mean_probability(
            score_stages(model.stages, member.frozen, own, x, covariates), views
        )

    (batch,) = jax.export.symbolic_shape("batch")
    shapes: list[Any] = [(batch, model.size, model.size)]
    shapes += [(batch, len(member.covariates))] if member.covariates else []
    with plain_operations(True):
        exported = jax.export.export(jax.jit(score), platforms=("cpu", "cuda"))(
            *(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes)
        )
    with atomic(Path(file).expanduser()) as partial:
        partial.write_bytes(exported.serialize())
