"""An ROI as a PNG file's content, plain or under a heat map."""

import io

import numpy as np
from PIL import Image

_HEAT = np.array([255, 70, 0])
_OPACITY = 0.6  # at the hottest point, where the tissue must still show


def roi_png(pixels: np.ndarray, heat: np.ndarray | None = None, largest: int = 2048) -> bytes:
    """The ROI is stretched to its own range. `heat` has its shape, and values from 0 to 1."""
    shown = (pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))
    if heat is not None:
        share = _OPACITY * heat[..., None]
        shown = (1 - share) * shown[..., None] + share * _HEAT
    image, file = Image.fromarray(shown.round().astype(np.uint8)), io.BytesIO()
    image.thumbnail((largest, largest))
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()
