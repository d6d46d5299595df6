"""Local response normalisation over channels, as in AlexNet and GoogLeNet."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from mammojax.models.ops.backend import use_cpu_rewrites

_REACH = 2  # channels on each side


@jax.custom_vjp
def local_response_norm(x: Float[Array, "... c"]) -> Float[Array, "... c"]:
    """x / (1 + 1e-4 * mean of squares over 5 neighbouring channels) ^ 0.75 (Krizhevsky 2012)."""
    if not use_cpu_rewrites():
        return x * _damping(_among_neighbours(jnp.square(x)))
    shifts = _shifts(x)  # the only array that is stored on the way
    return shifts[_REACH] * _damping(_weighted_sum([jnp.square(shift) for shift in shifts]))


def _forward(x: Array) -> tuple[Array, tuple[Array, Array]]:
    x = lax.optimization_barrier(x) if use_cpu_rewrites() else x
    energy = _among_neighbours(jnp.square(x))
    return x * _damping(energy), (x, energy)


def _backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array]:
    """Two arrays are kept, where automatic differentiation would keep five."""
    x, energy = lax.optimization_barrier(saved)
    damped = grad * _damping(energy)
    return (damped - 1.5 * x * _among_neighbours(damped * x / (1 + energy)),)


local_response_norm.defvjp(_forward, _backward)


def _among_neighbours(x: Array) -> Array:
    """1e-4 times the mean. The product with a banded matrix would take a CPU five times as long."""
    if use_cpu_rewrites():
        return _weighted_sum(_shifts(x))
    near = abs(np.arange(x.shape[-1])[:, None] - np.arange(x.shape[-1])) <= _REACH
    return x @ jnp.asarray(near * 1e-4 / 5, x.dtype)


def _shifts(x: Array) -> list[Array]:
    padded = lax.optimization_barrier(jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(_REACH, _REACH)]))
    return [padded[..., first : first + x.shape[-1]] for first in range(2 * _REACH + 1)]


def _weighted_sum(terms: list[Array]) -> Array:
    return sum(terms[1:], terms[0]) * (1e-4 / 5)


def _damping(energy: Array) -> Array:
    root = lax.rsqrt(1 + energy)
    return root * jnp.sqrt(root)
