"""Winograd's minimal filtering (Lavin and Gray 2016), with tiles that fit the map.

A 4x4 tile of outputs takes 36 multiplications per channel pair in place of 144 for a 3x3 kernel,
81 at a stride of 2, and 64 in place of 400 for a 5x5 kernel. Automatic differentiation keeps that
saving.
"""

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from mammojax.models.ops.products import product, transform

_POINTS = np.array([0, 1, -1, 2, -0.5, 0.5, -2])  # in this order, any first few round little
# What it costs to read a kernel's matrix, and to transform it too, in rows of a product with it.
_READING, _TRANSFORMING = 15, 45
_LARGE_MAP = 28  # from this side on, the transforms cost more than larger tiles or a stride save
_Linear = Callable[[Array], Array]


class _Rule(NamedTuple):
    """Along one axis, a tile is `outputs @ ((inputs @ window) * (taps @ kernel))`."""

    inputs: Float[np.ndarray, "point window"]
    taps: Float[np.ndarray, "point size"]
    outputs: Float[np.ndarray, "tile point"]
    step: int  # from one window to the next


def best_tile(height: int, width: int, batch: int, size: int, stride: int) -> int:
    """The side of the tiles that take the least work, or 0 if a direct convolution takes less."""

    def work(tile: int) -> int:
        step = stride * max(tile, 1)
        rows = _count(height, step) * _count(width, step) * batch
        if not tile:
            return size**2 * (rows + _READING)
        return (step + size - stride) ** 2 * (rows + _TRANSFORMING)

    if min(height, width) >= _LARGE_MAP:
        return min(0, 4, key=work) if stride == 1 else 0
    return min(0, *range(2, len(_POINTS) + 3 - size), key=work)


def winograd_convolve(
    x: Float[Array, "h w n c"], kernel: Float[Array, "size size c k"], stride: int, tile: int
) -> Float[Array, "h2 w2 n k"]:
    """A convolution that is padded to keep the map's size, but for the stride."""
    height, width, batch, channels = x.shape
    size, features = kernel.shape[0], kernel.shape[-1]
    rule = _rule(size, stride, tile)
    span, down, across = len(rule.taps), _count(height, rule.step), _count(width, rule.step)
    spread: _Linear = partial(_spread, rule)
    collect: _Linear = partial(_collect, rule.outputs)
    if min(height, width) >= _LARGE_MAP and (size, stride) == (3, 1):
        spread = _in_place_of(spread, partial(_spread_by_sums, rule))
        collect = _in_place_of(collect, partial(_collect_by_sums, rule.outputs))

    # Both sides become [point across, point down, ...], and meet in one product per point.
    tiles = spread(x.reshape(height, width, -1)).reshape(span**2, -1, channels)
    both_axes = np.einsum("aw,bh->abhw", rule.taps, rule.taps)
    filters = transform(both_axes.reshape(span**2, -1), kernel.reshape(size**2, -1))
    products = product(tiles, filters.reshape(-1, channels, features))
    y = collect(products.reshape(span, span, down, across, -1))
    y = y.reshape(down * tile, across * tile, batch, features)
    return y[: _count(height, stride), : _count(width, stride)]


@functools.cache
def _rule(size: int, stride: int, tile: int) -> _Rule:
    """A strided convolution is a sum of unstrided ones, each of every `stride`-th tap and input."""
    window = stride * (tile - 1) + size
    phases = []
    for first in range(stride):
        inputs, taps = np.eye(window)[first::stride], np.eye(size)[first::stride]
        evaluate = partial(_evaluation, len(inputs))
        interpolate = np.linalg.inv(evaluate(len(inputs))).T
        phases.append((interpolate @ inputs, evaluate(len(taps)) @ taps, evaluate(tile)))
    inputs, taps, outputs = map(np.vstack, zip(*phases, strict=True))
    return _Rule(inputs, taps, outputs.T, stride * tile)


def _evaluation(points: int, terms: int) -> np.ndarray:
    """Evaluates a polynomial of `terms` coefficients at so many points, the last one infinity."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


def _spread(rule: _Rule, x: Float[Array, "h w rest"]) -> Array:
    """Pads a map, cuts it into overlapping windows and transforms each, in a product per axis."""
    (span, window), padding = rule.inputs.shape, rule.taps.shape[1] // 2

    def along(length: int) -> np.ndarray:
        starts = range(0, length, rule.step)
        matrix = np.zeros((span, len(starts), length + window))
        for index, start in enumerate(starts):
            matrix[:, index, start : start + window] = rule.inputs
        return matrix[..., padding : padding + length].reshape(-1, length)

    rows = transform(along(x.shape[1]), x).reshape(len(x), span, -1).swapaxes(0, 1)
    return transform(along(len(x)), rows).reshape(span, span, -1)


def _spread_by_sums(rule: _Rule, x: Float[Array, "h w rest"]) -> Array:
    """The same without the matrices' zeros, which on a large map are nearly all that they hold."""
    (span, window), padding = rule.inputs.shape, rule.taps.shape[1] // 2

    def along_second_axis(y: Array, axis: int) -> Array:
        last = y.shape[1] - window
        terms = [lax.slice_in_dim(y, i, last + i + 1, rule.step, axis=1) for i in range(window)]
        return lax.optimization_barrier(_combine(rule.inputs, terms, axis))

    edges = [(padding, padding + -length % rule.step) for length in x.shape[:2]]
    rows = along_second_axis(lax.optimization_barrier(jnp.pad(x, [*edges, (0, 0)])), 0)
    return along_second_axis(rows, 1).reshape(span, span, -1)


def _collect(matrix: np.ndarray, products: Float[Array, "span span down across rest"]) -> Array:
    """Each tile's outputs, as [down, tile, across, tile, rest]."""
    tile, span = matrix.shape
    if tile * span <= 32:  # one pass over memory is worth the further multiplications
        y = transform(np.kron(matrix, matrix), products.reshape(span**2, -1))
    else:
        y = transform(matrix, transform(matrix, products.reshape(span, -1)).reshape(tile, span, -1))
    return y.reshape(tile, tile, *products.shape[2:]).transpose(2, 1, 3, 0, 4)


def _collect_by_sums(matrix: np.ndarray, products: Array) -> Array:
    """The same, with the second axis left to the loop that adds the bias."""
    columns = lax.optimization_barrier(transform(matrix, products.reshape(len(products), -1)))
    columns = columns.reshape(-1, *products.shape[1:]).transpose(1, 2, 3, 0, 4)
    return _combine(matrix, list(columns), axis=1)


def _combine(matrix: np.ndarray, terms: Sequence[Array], axis: int) -> Array:
    """`matrix @ terms` as elementwise sums, with the matrix's rows along a new axis."""
    shape = [-1 if each == axis else 1 for each in range(terms[0].ndim + 1)]
    pairs = zip(matrix.T.astype(terms[0].dtype), terms, strict=True)
    return jnp.asarray(sum(c.reshape(shape) * jnp.expand_dims(term, axis) for c, term in pairs))


def _in_place_of(linear: _Linear, equal: _Linear) -> _Linear:
    """`equal`, with the gradient of `linear`. That of the sums would be many slow reductions."""
    function = jax.custom_vjp(equal)
    function.defvjp(
        lambda x: (lax.optimization_barrier(equal(x)), jax.vjp(linear, x)[1]),
        lambda pull_back, grad: pull_back(grad),
    )
    return function


def _count(length: int, step: int) -> int:
    return -(-length // step)
