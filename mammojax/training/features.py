"""The bank: every view of every ROI, as the stages after the cut receive it."""

import functools
import math
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from mammojax.allocator import HeapThreads
from mammojax.data.views import VIEWS, render_views, view_maps
from mammojax.models.ops.backend import compile_network, on_cpu, plain_operations
from mammojax.models.stages import Stage, Weights, from_pixels, of_stage, pool_positions, run_stages
from mammojax.terminal import Advance, progress
from mammojax.training.model import Model

CHUNKS_AT_ONCE = 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bank:
    """At cut 0, the ROIs and their views' maps; else [roi x view, ...] outputs of the prefix."""

    values: Any
    maps: Any = None
    cut: int = field(default=0, metadata={"static": True})


def read_bank(bank: Bank, rois: Array, views: Array, dtype: Any) -> Array:
    if bank.cut == 0:
        angles = jnp.zeros(rois.shape)
        return from_pixels(render_views(bank.values[rois], bank.maps[rois, views], angles), dtype)
    return jnp.moveaxis(bank.values[rois * VIEWS + views], 0, -2)


def bank_shape(model: Model, cut: int, rois: int) -> tuple[int, ...]:
    if cut == 0:
        return (rois, model.size, model.size)
    return (rois * VIEWS, *model.outline.inputs[cut])


def bank_bytes(model: Model, cut: int, rois: int) -> int:
    return math.prod(bank_shape(model, cut, rois)) * (model.dtype.itemsize if cut else 4)


def chunk_size(model: Model) -> int:
    """Views per pass: enough to pay for Winograd's kernel transforms, or to fill an accelerator.

    A network with no such kernels takes fewer, so that each layer's output stays in a CPU's cache.
    """
    kernels = (shape for shape in model.shapes.values() if len(shape) == 4)
    winograd = any(side in (3, 5) and channels > 3 for side, _, channels, _ in kernels)
    pixels = (2**19 if winograd else 2**17) if on_cpu() else 2**24
    return VIEWS * int(np.clip(pixels // (VIEWS * model.size**2), 1, 32))


def deepen(bank: Bank, model: Model, frozen: Weights, cut: int) -> Bank:
    """Runs every view on through the frozen stages up to `cut`."""
    total = len(bank.values) * (VIEWS if bank.cut == 0 else 1)
    stages, weights = model.stages[bank.cut : cut], jax.device_put(frozen)
    chunk, plain = min(chunk_size(model), total), plain_operations.value

    def compute(first: int) -> Array:
        with plain_operations(plain):  # a thread does not inherit it
            x = read_chunk(bank, first, chunk, VIEWS, model.dtype)
            return infer(stages, weights, x).block_until_ready()

    # The last chunk overlaps the one before, and so has the same shape.
    firsts = [min(first, total - chunk) for first in range(0, total, chunk)]
    values = jnp.zeros(bank_shape(model, cut, total // VIEWS), model.dtype)
    title = f"Frozen stages through {stages[-1].name}"
    # Two chunks at a time fill the gaps in which one of them keeps a single core busy.
    with progress(title, len(firsts)) as advance, HeapThreads(CHUNKS_AT_ONCE) as pool:
        for first, x in zip(firsts, pool.map(compute, firsts), strict=True):
            values = _write_chunk(values, x, first)
            advance(1)
    return Bank(values, cut=cut)


def traced_deepening(model: Model, cut: int, rois: int) -> Iterator[tuple[Hashable, Any]]:
    """The identity and trace of each stage's program in `deepen`, from shapes alone."""
    chunk = min(chunk_size(model), rois * VIEWS)
    for stage, shape in zip(model.stages[:cut], model.outline.inputs, strict=False):
        own = of_stage(model.shapes, stage)
        weights = {path: jax.ShapeDtypeStruct(own[path], np.float32) for path in own}
        x = jax.ShapeDtypeStruct((*shape[:-1], chunk, shape[-1]), model.dtype)
        yield (stage, x), _compiled(stage).trace(weights, x)


def pooled_features(
    pixels: np.ndarray, model: Model, frozen: Weights, views: int
) -> list[Float[np.ndarray, "roi view channel"]]:
    """Every frozen stage's average over positions, from one pass over the first `views` views."""
    stages, weights = [replace(s, pooled=False) for s in model.stages[:-1]], jax.device_put(frozen)
    plain = plain_operations.value

    def compute(x: Array) -> list[np.ndarray]:
        with plain_operations(plain):
            outputs = accumulate(stages, lambda x, stage: infer([stage], weights, x), initial=x)
            return jax.device_get([_average(output) for output in islice(outputs, 1, None)])

    parts: list[list[np.ndarray]] = []
    title = f"Frozen stages through {stages[-1].name} at {model.size} px"
    with progress(title, len(pixels)) as advance, HeapThreads(CHUNKS_AT_ONCE) as pool:
        running: deque[Future[list[np.ndarray]]] = deque()
        for chunk in view_chunks(pixels, views, model, advance):
            running.append(pool.submit(compute, chunk))
            if len(running) > CHUNKS_AT_ONCE:  # the views of all ROIs might not fit in memory
                parts.append(running.popleft().result())
        parts += [each.result() for each in running]
    joined = (np.concatenate(each)[: len(pixels) * views] for each in zip(*parts, strict=True))
    return [each.reshape(len(pixels), views, -1) for each in joined]


@jax.jit
def _average(x: Array) -> Array:
    return pool_positions(x).astype(jnp.float32)


def view_chunks(pixels: np.ndarray, views: int, model: Model, advance: Advance) -> Iterator[Array]:
    """The first `views` orientations of each ROI in turn. The last chunk has spare rows."""
    bank = jax.device_put(Bank(pixels, np.repeat(view_maps([""]), len(pixels), axis=0)))
    chunk, total = chunk_size(model), len(pixels) * views
    for first in range(0, total, chunk):
        yield read_chunk(bank, first, chunk, views, model.dtype)
        advance(min(chunk, total - first) / views)


def infer(stages: Sequence[Stage], weights: Weights, x: Array) -> Array:
    """Runs stages in inference mode.

    Each is compiled by itself, so a ladder compiles it once, and a bank does not depend on the
    level that was at hand to start from.
    """
    for stage in stages:
        x = _compiled(stage)(of_stage(weights, stage), x)
    return x


@functools.cache
def _compiled(stage: Stage) -> Any:
    def frozen_stage(weights: Weights, x: Array) -> Array:
        return run_stages([stage], weights, x)

    return compile_network(frozen_stage)


@jax.jit(static_argnums=(2, 3, 4))
def read_chunk(bank: Bank, first: int, chunk: int, views: int, dtype: Any) -> Array:
    """A stretch of the list that has the first `views` views of each ROI in turn."""
    rois, own_views = jnp.divmod(first + jnp.arange(chunk), views)
    return read_bank(bank, rois, own_views, dtype)


@jax.jit(donate_argnums=0)
def _write_chunk(values: Array, x: Array, first: int) -> Array:
    return lax.dynamic_update_slice_in_dim(values, jnp.moveaxis(x, -2, 0), first, axis=0)
