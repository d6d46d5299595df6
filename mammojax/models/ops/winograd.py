"""Winograd's minimal filtering (Lavin and Gray 2016), with tiles that fit the map.

A 4x4 tile of outputs takes 36 multiplications per channel pair in place of 144 for a 3x3 kernel,
and 64 in place of 400 for a 5x5 one. Automatic differentiation keeps that saving.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from mammojax.models.ops.products import product, transform

_POINTS = np.array([0, 1, -1, 2, -0.5, 0.5, -2])  # in this order, any first few round little
# What it costs to read a kernel's matrix, and to transform it too, in rows of a product with it.
_READING, _TRANSFORMING = 15, 45
_LARGE_MAP = 28  # from this side on, the transforms cost more than larger tiles could save


def best_tile(height: int, width: int, batch: int, size: int) -> int:
    """The side of the tiles that take the least work, or 0 if a direct convolution takes less."""

    def work(tile: int) -> int:
        if not tile:
            return size**2 * (height * width * batch + _READING)
        rows = _tile_count(height, tile) * _tile_count(width, tile) * batch
        return (tile + size - 1) ** 2 * (rows + _TRANSFORMING)

    fitting = range(2, len(_POINTS) + 3 - size)
    return min([0, *([4] if min(height, width) >= _LARGE_MAP else fitting)], key=work)


def winograd_convolve(
    x: Float[Array, "h w n c"], kernel: Float[Array, "size size c k"], tile: int
) -> Float[Array, "h w n k"]:
    """A stride-1 convolution padded to keep the map's size."""
    height, width, batch, channels = x.shape
    size, features = kernel.shape[0], kernel.shape[-1]
    span = tile + size - 1
    down, across = _tile_count(height, tile), _tile_count(width, tile)
    spread, collect = partial(_spread, size, tile), partial(_collect, tile)
    if min(height, width) >= _LARGE_MAP and size == 3:
        spread = _in_place_of(spread, partial(_spread_by_sums, size, tile))
        collect = _in_place_of(collect, partial(_collect_by_sums, tile))

    # Both sides become [point across, point down, ...], and meet in one product per point.
    tiles = spread(x.reshape(height, width, -1)).reshape(span**2, -1, channels)
    both_axes = np.einsum("aw,bh->abhw", *[_evaluation(span, size)] * 2)
    filters = transform(both_axes.reshape(span**2, -1), kernel.reshape(size**2, -1))
    products = product(tiles, filters.reshape(-1, channels, features))
    y = collect(products.reshape(span, span, down, across, -1))
    return y.reshape(down * tile, across * tile, batch, features)[:height, :width]


def _spread(size: int, tile: int, x: Float[Array, "h w rest"]) -> Array:
    """Pads a map, cuts it into overlapping tiles and transforms each, in a product per axis."""
    span, padding = tile + size - 1, size // 2

    def along(length: int) -> np.ndarray:
        tiles = _tile_count(length, tile)
        matrix = np.zeros((span, tiles, tiles * tile + size - 1))
        for index in range(tiles):
            matrix[:, index, index * tile : index * tile + span] = _interpolation(span)
        return matrix[..., padding : padding + length].reshape(-1, length)

    rows = transform(along(x.shape[1]), x).reshape(len(x), span, -1).swapaxes(0, 1)
    return transform(along(len(x)), rows).reshape(span, span, -1)


def _spread_by_sums(size: int, tile: int, x: Float[Array, "h w rest"]) -> Array:
    """The same without the matrices' zeros, which on a large map are nearly all that they hold."""
    span, padding = tile + size - 1, size // 2

    def along_second_axis(y: Array, axis: int) -> Array:
        last = y.shape[1] - span
        taps = [lax.slice_in_dim(y, i, last + i + 1, tile, axis=1) for i in range(span)]
        return lax.optimization_barrier(_combine(_interpolation(span), taps, axis))

    edges = [(padding, padding + -length % tile) for length in x.shape[:2]]
    rows = along_second_axis(lax.optimization_barrier(jnp.pad(x, [*edges, (0, 0)])), 0)
    return along_second_axis(rows, 1).reshape(span, span, -1)


def _collect(tile: int, products: Float[Array, "span span down across rest"]) -> Array:
    """Each tile's outputs, as [down, tile, across, tile, rest]."""
    span, matrix = len(products), _evaluation(len(products), tile).T
    if tile <= 4:  # one pass over memory is worth the further multiplications
        y = transform(np.kron(matrix, matrix), products.reshape(span**2, -1))
    else:
        y = transform(matrix, transform(matrix, products.reshape(span, -1)).reshape(tile, span, -1))
    return y.reshape(tile, tile, *products.shape[2:]).transpose(2, 1, 3, 0, 4)


def _collect_by_sums(tile: int, products: Float[Array, "span span down across rest"]) -> Array:
    """The same, with the second axis left to the loop that adds the bias."""
    span, matrix = len(products), _evaluation(len(products), tile).T
    columns = lax.optimization_barrier(transform(matrix, products.reshape(span, -1)))
    columns = columns.reshape(tile, *products.shape[1:]).transpose(1, 2, 3, 0, 4)
    return _combine(matrix, list(columns), axis=1)


def _combine(matrix: np.ndarray, terms: Sequence[Array], axis: int) -> Array:
    """`matrix @ terms` as elementwise sums, with the matrix's rows along a new axis."""
    shape = [-1 if each == axis else 1 for each in range(terms[0].ndim + 1)]
    pairs = zip(matrix.T.astype(terms[0].dtype), terms, strict=True)
    return jnp.asarray(sum(c.reshape(shape) * jnp.expand_dims(term, axis) for c, term in pairs))


def _in_place_of(
    linear: Callable[[Array], Array], equal: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    """`equal`, with the gradient of `linear`. That of the sums would be many slow reductions."""
    function = jax.custom_vjp(equal)
    function.defvjp(
        lambda x: (lax.optimization_barrier(equal(x)), jax.vjp(linear, x)[1]),
        lambda pull_back, grad: pull_back(grad),
    )
    return function


def _tile_count(length: int, tile: int) -> int:
    return -(-length // tile)


def _evaluation(span: int, terms: int) -> np.ndarray:
    """Evaluates a polynomial of `terms` coefficients at `span` points, the last one infinity."""
    return np.vstack([np.vander(_POINTS[: span - 1], terms, increasing=True), np.eye(terms)[-1]])


def _interpolation(span: int) -> np.ndarray:
    return np.linalg.inv(_evaluation(span, span)).T
