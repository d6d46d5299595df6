"""Pooling over space."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from mammojax.models.ops.backend import plain_operations
from mammojax.models.ops.products import transform

Map = Float[Array, "h w n c"]
CEIL = (0, 1)  # as padding of a stride-2 max-pool, this is Caffe's rounding up


def max_pool(x: Map, size: int, stride: int, padding: tuple[int, int] = (0, 0)) -> Map:
    """Maxima over square windows. `padding` goes before and after both axes and never wins."""
    if not plain_operations.value:
        rows = _max_along(lax.optimization_barrier(x), 0, size, stride, padding)
        return _max_along(rows, 1, size, stride, padding)
    window, strides = (size, size, 1, 1), (stride, stride, 1, 1)
    return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, [padding] * 2 + [(0, 0)] * 2)


def _shifts(x: Array, axis: int, size: int, stride: int, padding: tuple[int, int]) -> list[Array]:
    """Each window's first element, second, and so on. XLA would store a padding that they share."""

    def shift(offset: int) -> Array:
        edges = (padding[0] - offset, padding[1] + offset - size + 1, 0)
        padded = _pad_along(x, axis, edges, -jnp.inf)
        return lax.slice_in_dim(padded, 0, None, stride, axis)

    return [shift(offset) for offset in range(size)]


def _pad_along(x: Array, axis: int, edges: tuple[int, int, int], value: float) -> Array:
    """`edges` is how many values go before, after and between; a negative number crops."""
    widths = [edges if each == axis else (0, 0, 0) for each in range(x.ndim)]
    return lax.pad(x, jnp.asarray(value, x.dtype), widths)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def _max_along(x: Array, axis: int, size: int, stride: int, padding: tuple[int, int]) -> Array:
    return lax.optimization_barrier(reduce(jnp.maximum, _shifts(x, axis, size, stride, padding)))


def _max_forward(
    x: Array, axis: int, size: int, stride: int, padding: tuple[int, int]
) -> tuple[Array, tuple[Array, Array]]:
    y = _max_along(x, axis, size, stride, padding)
    winner = jnp.full(y.shape, size - 1, jnp.int8)
    for offset, shift in reversed(list(enumerate(_shifts(x, axis, size, stride, padding)[:-1]))):
        winner = jnp.where(shift == y, offset, winner)
    # The empty array carries the input's length to the backward pass.
    return y, (lax.optimization_barrier(winner), jnp.zeros((x.shape[axis], 0)))


def _max_backward(
    axis: int,
    size: int,
    stride: int,
    padding: tuple[int, int],
    saved: tuple[Array, Array],
    grad: Array,
) -> tuple[Array]:
    winner, length = saved[0], len(saved[1])
    grad = lax.optimization_barrier(grad)
    reach = (grad.shape[axis] - 1) * stride + 1

    def route(offset: int) -> Array:
        before = offset - padding[0]
        spread = (before, length - reach - before, stride - 1)
        return _pad_along(jnp.where(winner == offset, grad, 0), axis, spread, 0)

    return (lax.optimization_barrier(reduce(jnp.add, map(route, range(size)))),)


_max_along.defvjp(_max_forward, _max_backward)


def average_pool(x: Map, size: int, stride: int, padding: int = 0) -> Map:
    """Caffe's average: it rounds the size up, and counts declared padding but not the overhang."""

    def weights(length: int) -> np.ndarray:
        padded = length + 2 * padding
        starts = stride * np.arange(max(0, -(-(padded - size) // stride)) + 1)
        return _means(starts, starts + size, padded)[:, padding : padding + length]

    return _separable(x, weights)


def adaptive_average_pool(x: Map, side: int) -> Map:
    """Averages to `side` x `side` over PyTorch's windows."""

    def weights(length: int) -> np.ndarray:
        edges = np.arange(side + 1) * length
        return _means(edges[:-1] // side, -(-edges[1:] // side), length)

    return x if x.shape[:2] == (side, side) else _separable(x, weights)


def _means(starts: np.ndarray, stops: np.ndarray, length: int) -> np.ndarray:
    inside = (starts[:, None] <= np.arange(length)) & (np.arange(length) < stops[:, None])
    return inside / inside.sum(axis=1, keepdims=True)


def _separable(x: Map, weights: Callable[[int], np.ndarray]) -> Map:
    down, across = map(weights, x.shape[:2])
    rows = transform(down, x.reshape(len(x), -1)).reshape(len(down), x.shape[1], -1)
    return transform(across, rows).reshape(len(down), len(across), *x.shape[2:])
