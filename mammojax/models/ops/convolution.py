"""Convolution: matrix products, or a GPU's library for large maps."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from mammojax.models.ops.backend import on_cpu, plain_operations, use_cpu_rewrites
from mammojax.models.ops.depthwise import depthwise_convolve
from mammojax.models.ops.products import product, product_of_columns
from mammojax.models.ops.winograd import best_tile, winograd_convolve

# cuDNN spares a larger map the copy into patches, but has to be tuned for each layer.
_LARGEST_COPIED_MAP = 16 * 16


def convolve(
    x: Float[Array, "h w n c"],
    kernel: Float[Array, "size size c_per_group k"],
    stride: int,
    padding: int,
) -> Float[Array, "h2 w2 n k"]:
    """Cross-correlation with zero padding on each side. The kernel's shape gives the groups."""
    height, width, batch, channels = x.shape
    size, groups = kernel.shape[0], channels // kernel.shape[2]
    large = size > 1 and channels > 1 and height * width > _LARGEST_COPIED_MAP
    depthwise = groups > 1 and groups == channels == kernel.shape[3]
    if plain_operations.value or ((large or depthwise) and not on_cpu()):
        return lax.conv_general_dilated(
            x,
            kernel,
            (stride, stride),
            [(padding, padding)] * 2,
            dimension_numbers=("HWNC", "HWIO", "HWNC"),
            feature_group_count=groups,
        )
    if on_cpu() and size == 2 * padding + 1 and (idle := padding + 1 - max(height, width)) > 0:
        # On so small a map, the kernel's rim only ever meets padding.
        return convolve(x, kernel[idle:-idle, idle:-idle], stride, padding - idle)
    if depthwise:
        return depthwise_convolve(x, kernel[:, :, 0], stride, padding)
    if groups > 1:
        pairs = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
        return jnp.concatenate([convolve(*pair, stride, padding) for pair in pairs], axis=-1)
    if (
        on_cpu()
        and (size, stride, padding) in ((3, 1, 1), (3, 2, 1), (5, 1, 2))
        and channels > 1
        and x.dtype == jnp.float32  # the transforms amplify bfloat16's rounding too much
        and (tile := best_tile(height, width, batch, size, stride))
    ):
        return winograd_convolve(x, kernel, stride, tile)
    padded = jnp.pad(x, [(padding, padding)] * 2 + [(0, 0)] * 2)
    kernel = kernel.reshape(-1, kernel.shape[-1])
    if channels == 1 and on_cpu():
        return product_of_columns(_grey_patches(padded, size, stride), kernel)
    if channels == 1:
        return jnp.einsum("phwn,pk->hwnk", _grey_patches(padded, size, stride), kernel)
    return mix_channels(_patches(padded, size, stride), kernel)


def mix_channels(x: Float[Array, "... c"], kernel: Float[Array, "c k"]) -> Float[Array, "... k"]:
    """`x @ kernel`: a dense layer, or a 1x1 convolution."""
    if not use_cpu_rewrites():
        return x @ kernel
    return product(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], -1)


def _patches(x: Array, size: int, stride: int) -> Array:
    """Each window of `x` as one long vector of channels."""
    height, width = (length - size + 1 for length in x.shape[:2])
    shifts = [
        lax.slice(x, (i, j, 0, 0), (i + height, j + width, *x.shape[2:]), (stride, stride, 1, 1))
        for i in range(size)
        for j in range(size)
    ]
    return jnp.concatenate(shifts, axis=-1)


def _grey_patches(x: Array, size: int, stride: int) -> Array:
    """The windows of one channel as [offset, h2, w2, n], which keeps each batch contiguous."""
    height, width, batch, _ = x.shape
    index = np.arange(height * width, dtype=np.int32).reshape(height, width)
    windows = sliding_window_view(index, (size, size))[::stride, ::stride]
    offsets = np.moveaxis(windows.reshape(*windows.shape[:2], -1), -1, 0)
    positions = lax.optimization_barrier(offsets[:, :1, :1]) + offsets[0]
    return (
        lax.optimization_barrier(x.reshape(-1, batch))
        .at[positions]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
    )
