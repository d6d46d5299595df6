"""The matrix products that CPU convolutions are made of.

XLA's fast kernels sum over the left operand's last axis only. Automatic differentiation would sum
over its first, so each product has gradients of their own.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float


@jax.custom_vjp
def product(x: Float[Array, "*b rows c"], kernel: Float[Array, "*b c k"]) -> Array:
    """`x @ kernel`."""
    return x @ kernel


def _product_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return x @ kernel, (x, kernel)


def _product_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    # Something has to be transposed in memory: `x`, or else `grad` and the result.
    x, kernel = saved
    if x.size <= grad.size + 2 * kernel.size:
        kernel_grad = _transposed(x) @ grad
    else:
        kernel_grad = lax.optimization_barrier(_transposed(grad) @ x).mT
    if 8 * grad.size <= kernel.size:  # XLA repacks the right operand, so that is the small one
        return lax.optimization_barrier(kernel @ grad.mT).mT, kernel_grad
    return grad @ kernel.mT, kernel_grad


product.defvjp(_product_forward, _product_backward)


def _transposed(x: Array) -> Array:
    """In memory. Flat, it has one layout: XLA would else store it as it was, and copy it again."""
    return lax.optimization_barrier(x.mT.ravel()).reshape(x.mT.shape)


@jax.custom_vjp
def product_of_columns(x: Float[Array, "c *rows"], kernel: Float[Array, "c k"]) -> Array:
    """`x.T @ kernel`. XLA's kernels are slow at what follows, so that is kept out of them."""
    return lax.optimization_barrier(jnp.moveaxis(x, 0, -1) @ kernel)


def _columns_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    x = lax.optimization_barrier(x.ravel()).reshape(x.shape)
    y = lax.optimization_barrier(_transposed(x.reshape(len(x), -1)) @ kernel)
    return y.reshape(*x.shape[1:], -1), (x, kernel)


def _columns_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    (x, kernel), grad = saved, grad.reshape(-1, grad.shape[-1])
    grad = lax.optimization_barrier(grad)
    return (kernel @ grad.T).reshape(x.shape), x.reshape(len(x), -1) @ grad


product_of_columns.defvjp(_columns_forward, _columns_backward)


def transform(matrix: np.ndarray, x: Float[Array, "*b rows columns"]) -> Array:
    """`matrix @ x`, for a constant matrix."""

    def multiply(constant: np.ndarray, y: Array) -> Array:
        stacked = np.broadcast_to(constant, (*y.shape[:-2], *constant.shape))
        return jnp.asarray(stacked, y.dtype) @ y

    forward = partial(multiply, matrix)
    linear = jax.custom_vjp(forward)
    linear.defvjp(lambda y: (forward(y), None), lambda _, grad: (multiply(matrix.T, grad),))
    return linear(x)
