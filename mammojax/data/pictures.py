"""What is known of each ROI's stored picture, whatever input is made of it."""

import functools
from dataclasses import dataclass

import numpy as np

from mammojax.data.copies import find_copies, first_rows
from mammojax.data.fingerprints import SIDE, fingerprint
from mammojax.storage import digest


@dataclass(frozen=True, eq=False)
class Pictures:
    hashes: np.ndarray  # [n] of text: equal for equal pixels.
    fingerprints: np.ndarray  # [n, SIDE, SIDE]: alike for copies.
    shapes: np.ndarray  # [n, 2]: rows and columns.
    greys: np.ndarray  # [n, 3]: the darkest, the mean and the brightest value.

    @classmethod
    def allocate(cls, count: int) -> Pictures:
        return cls(
            np.empty(count, "U24"),
            np.zeros((count, SIDE, SIDE), np.int8),
            np.zeros((count, 2), int),
            np.zeros((count, 3)),
        )

    def note(self, row: int, image: np.ndarray, name: str = "") -> None:
        """Fills in a row. A picture with a `name` is known by that alone."""
        self.hashes[row] = name or digest(image)
        self.shapes[row], self.greys[row] = image.shape, (image.min(), image.mean(), image.max())
        if not name:
            self.fingerprints[row] = fingerprint(image)

    @property
    def blank(self) -> np.ndarray:
        """Whether each is one flat grey."""
        return self.greys[:, 0] == self.greys[:, 2]

    @functools.cached_property
    def copies(self) -> np.ndarray:
        """For each row, the first row of its set of copies. A blank is a copy of nothing."""
        found = find_copies(self.hashes, self.fingerprints)
        return np.where(self.blank, np.arange(len(found)), found)

    @property
    def repeats(self) -> np.ndarray:
        """For each row, the first row with the very same pixels."""
        return first_rows(self.hashes)
