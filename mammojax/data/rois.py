"""A data set in memory: its table, and its pixels as the network takes them."""

import functools
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mammojax import machine
from mammojax.config.settings import DataSettings
from mammojax.data import phantoms
from mammojax.data.intensity import Range, fixed_range, prepared_range, to_input
from mammojax.data.pictures import Pictures
from mammojax.data.sets import OpenSets, Paths, open_sets
from mammojax.data.traits import measure_traits
from mammojax.errors import UserError
from mammojax.storage import digest

_BATCH = 32  # Images that a thread reads in one go.
_THREADS = 4  # Few, since much of the work on a small image holds the interpreter lock.


@dataclass(frozen=True, eq=False)
class Rois:
    table: pd.DataFrame  # Sorted by `roi`. `label` is 0 or 1, and every other column is text.
    pixels: np.ndarray  # Float32 [n, size, size], from `to_input`.
    pictures: Pictures
    synthetic: bool
    preparation: dict | None  # The record that `prepare` left beside the manifest.
    identity: str  # A hash of ids, patients, labels and stored pixels.
    source: str  # For messages.
    # The mode that gave `pixels`, by its plainest name: `depth` is `raw` if it scaled nothing.
    intensity: str = "roi"
    stored_copies: np.ndarray | None = None  # The `copies` that a workdir's folds were drawn by.
    patient_pattern: str | None = None
    views_joined: bool = True  # Whether `7_L_CC` and `7_L_MLO` are one patient. In format 1, not.

    def __len__(self) -> int:
        return len(self.table)

    @functools.cached_property
    def traits(self) -> pd.DataFrame:
        return measure_traits(self.pixels)

    @functools.cached_property
    def pixels_key(self) -> str:
        return digest(self.pixels)

    @property
    def copies(self) -> np.ndarray:
        """For each row, the first row of the pictures that must stay on its side of a split."""
        return self.pictures.copies if self.stored_copies is None else self.stored_copies


def load_rois(data: DataSettings, default_size: int, pictures: Pictures | None = None) -> Rois:
    """The ROIs that a config's `data` section names. ROIs of mixed shapes get `default_size`.

    The `pictures` of an earlier load of the same data save comparing them again.
    """
    fixed_range(data.intensity)
    if not data.path:
        return _phantom_rois(data.phantom_patients, data.size or phantoms.SIZE, data.intensity)
    sets = open_sets(data.path, True, data.ids_clash, data.patient_pattern)
    rois = decode(sets, data.size, data.intensity, default_size, pictures)
    return replace(rois, patient_pattern=data.patient_pattern)


def list_rois(data: DataSettings) -> pd.DataFrame:
    """The table of `load_rois`, without reading an image."""
    if not data.path:
        return phantoms.Phantoms(data.phantom_patients).table
    return open_sets(data.path, True, data.ids_clash, data.patient_pattern).table


def read_rois(
    path: Paths,
    size: int | None = None,
    intensity: str = "roi",
    default_size: int = 224,
    labelled: bool = True,
    patient_pattern: str | None = None,
) -> Rois:
    """Reads a data set into memory, as a network would get it.

    Args:
        path: A manifest, a folder with one, class folders or a TFDS folder. A list is joined.
        size: The side in pixels. By default, square ROIs of one size stay as stored.
        intensity: How grey values are scaled to 0-255, as in the key `data.intensity`.
        default_size: The side if `size` is not given and the ROIs differ in shape.
        labelled: If false, a manifest needs only `image`, and a folder of images needs no manifest.
        patient_pattern: A regular expression whose first group is the patient in an image's path.

    Returns:
        An object with `table`, a data frame in which `label` is 1 for malignant and 0 for benign,
        and `pixels`, float32 `[roi, size, size]`. Both are sorted by `roi`.

    Example:
        >>> rois = mammojax.read_rois("my-masses", size=128)
        >>> rois.pixels.shape, int(rois.table["label"].sum())
        ((48, 128, 128), 24)
    """
    sets = open_sets(path, labelled, patient_pattern=patient_pattern)
    return decode(sets, size, intensity, default_size)


def decode(
    sets: OpenSets,
    size: int | None,
    intensity: str,
    default_size: int = 224,
    pictures: Pictures | None = None,
    usual: Range | None = None,
) -> Rois:
    """Reads the images. `usual` is the grey range of those that `prepare` left no record of."""
    count, known = len(sets.table), pictures is not None
    noted = pictures or Pictures.allocate(count)
    ranges = [prepared_range(preparation) or usual for preparation in sets.preparations]

    def to_row(row: int, side: int, square: bool) -> np.ndarray:
        image = sets.read(row).astype("<f4")  # One type, so the file's format plays no part.
        if square and image.shape != (side, side):
            raise _MixedShapes
        if not known:
            noted.note(row, image)
        return to_input(image, side, intensity, ranges[row])

    with warnings.catch_warnings(action="ignore"):  # Decoders warn of tags that play no part.
        # A few images tell nearly always, which saves opening every file twice.
        shapes = {sets.read(row).shape for row in range(0, 0 if size else count, count // 8 + 1)}
        side = size or (min(shapes)[0] if len(shapes) == 1 and len({*min(shapes)}) == 1 else 0)
        try:
            pixels = _fill(to_row, count, side or default_size, square=bool(side and not size))
        except _MixedShapes:
            pixels = _fill(to_row, count, default_size, square=False)
    preparation = sets.preparations[0] if all(sets.preparations) else None
    rois = _assemble(sets.table, pixels, noted, intensity, sets.source)
    return replace(rois, preparation=preparation, synthetic=phantoms.holds_phantoms(sets.table))


def _phantom_rois(patients: int, size: int, intensity: str) -> Rois:
    made = phantoms.Phantoms(patients)
    pixels, pictures = _allocate(len(made.table), size), Pictures.allocate(len(made.table))
    for row, roi in enumerate(made.table["roi"]):
        image = made.render(row, size)
        # Named by their recipe: the pixels depend on the size, and on a machine's rounding.
        pictures.note(row, image, digest("phantom", phantoms.VERSION, roi))
        pixels[row] = to_input(image, size, intensity)
    rois = _assemble(made.table, pixels, pictures, intensity, "the synthetic phantom set")
    return replace(rois, synthetic=True)


def _assemble(
    table: pd.DataFrame, pixels: np.ndarray, pictures: Pictures, intensity: str, source: str
) -> Rois:
    columns = [table[name].tolist() for name in ("roi", "patient", "label") if name in table]
    identity = digest(*columns, pictures.hashes.tolist())
    darkest, _, brightest = pictures.greys[~pictures.blank].T
    if intensity == "depth" and ((darkest >= 0) & (brightest > 1) & (brightest <= 255)).all():
        intensity = "raw"
    return Rois(table, pixels, pictures, False, None, identity, source, intensity)


def _allocate(count: int, size: int) -> np.ndarray:
    needed, memory = 4 * count * size**2, machine.memory()
    if needed > memory:
        raise UserError(
            f"{count:,} ROIs of {size} x {size} px take {needed / 1e9:.1f} GB, and this machine "
            f"has {memory / 1e9:.1f} GB. Set a smaller data.size, such as 224."
        )
    return np.empty((count, size, size), np.float32)


class _MixedShapes(Exception):
    """The ROIs are not all squares of one size."""


def _fill(
    to_row: Callable[[int, int, bool], np.ndarray], count: int, size: int, square: bool
) -> np.ndarray:
    """Decodes straight into the final array, so each thread holds one stored image at a time."""
    pixels = _allocate(count, size)

    def fill_batch(start: int) -> None:
        for row in range(start, min(start + _BATCH, count)):
            pixels[row] = to_row(row, size, square)

    with ThreadPoolExecutor(min(_THREADS, machine.cores())) as pool:
        list(pool.map(fill_batch, range(0, count, _BATCH)))  # An error cancels the rest.
    return pixels
