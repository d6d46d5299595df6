"""The bank of views: each ROI's 8 flips and rotations, and 2 jittered crops.

A view is an affine map from output to input coordinates, both measured from the centre in units
of the side.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Float

from mammojax.randomness import generator

ORIENTATIONS = 8  # the first is the ROI as stored
VIEWS = 10
_CROP = 7 / 8  # of the side, as 224 is of 256

_TURNS = [np.linalg.matrix_power([[0, 1], [-1, 0]], turns) for turns in range(4)]
_LINEAR = np.array([turn @ np.diag([1, flip]) for flip in (1, -1) for turn in _TURNS])


def view_maps(rois: Iterable[str]) -> Float[np.ndarray, "roi view 2 3"]:
    """Each ROI's views. The crops are keyed by its name, so all replicas share them."""
    names = list(rois)
    maps = np.zeros((len(names), VIEWS, 2, 3), np.float32)
    maps[:, :ORIENTATIONS, :, :2] = _LINEAR
    for crops, name in zip(maps[:, ORIENTATIONS:], names, strict=True):
        draw = generator("crops", name)
        crops[..., :2] = _CROP * _LINEAR[draw.integers(ORIENTATIONS, size=len(crops))]
        crops[..., 2] = (1 - _CROP) * (draw.random((len(crops), 2)) - 0.5)
    return maps


@jax.vmap
def render_views(
    image: Float[Array, "size size"], affine: Float[Array, "2 3"], angle: Float[Array, ""]
) -> Float[Array, "size size"]:
    """Samples a batch of views, each turned by a further angle. Orientations come out exact."""
    size = len(image)
    centre = (size - 1) / 2
    down, across = jnp.indices(image.shape, jnp.float32) - centre
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    down, across = cos * down - sin * across, sin * down + cos * across
    # A turned square's corners show the mirrored border, not an edge that a network could learn.
    positions = [
        _mirror(a * down + b * across + shift * size + centre, size - 1) for a, b, shift in affine
    ]
    return map_coordinates(image, positions, order=1, mode="nearest")


def restore_orientation(images: Float[np.ndarray, "n side side"], view: int) -> np.ndarray:
    """Turns pictures that are seen in one of the orientations back to the ROI's own."""
    last = images.shape[-1] - 1
    centred = 2 * np.indices(images.shape[1:]) - last
    down, across = (np.tensordot(_LINEAR[view].T, centred, 1) + last) // 2
    return images[:, down, across]


def _mirror(position: Array, last: int) -> Array:
    return last - abs(last - abs(position))
