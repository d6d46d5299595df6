"""What every source is read into. Worker processes import this, so it needs no table library."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

KINDS = ("cbis", "mias", "table", "coco", "yolo", "voc", "via", "osirix", "rois")
ABNORMALITIES = ("mass", "calcification", "all")
NOT_SELECTED = "not selected"  # The one reason for skipping a row that is no fault.
SHARES = (1, 1)  # The `image_shape` of a box that is in shares of its image.


@dataclass(frozen=True, order=True)
class Box:
    """A rectangle by its centre and sides, in pixels. Sides of 0 mean that the size is unknown.

    Coordinates are continuous and start at the image's top left corner, so the centre of pixel
    `[i, j]` is at `(i + 0.5, j + 0.5)`.
    """

    row: float
    column: float
    height: float = 0.0
    width: float = 0.0

    @classmethod
    def from_edges(cls, top: float, left: float, bottom: float, right: float) -> Box:
        return cls((top + bottom) / 2, (left + right) / 2, bottom - top, right - left)

    @property
    def top(self) -> float:
        return self.row - self.height / 2

    @property
    def left(self) -> float:
        return self.column - self.width / 2

    def scaled(self, down: float, across: float) -> Box:
        return Box(self.row * down, self.column * across, self.height * down, self.width * across)


@dataclass(frozen=True)
class Lesion:
    """One row of a source. It is placed by `box` or by `masks`; a ready ROI has neither."""

    roi: str
    patient: str
    label: int | None
    origin: str  # The table and row, for messages.
    image: Path = Path()
    box: Box | None = None
    masks: tuple[Path, ...] = ()  # Files of which one is the lesion's mask.
    image_shape: tuple[int, int] | None = None  # The size that the source says the image has.
    spacing_mm: float | None = None  # The table's, which overrides the image's own.
    extra: dict[str, str] = field(default_factory=dict)  # More columns for rois.csv.


@dataclass(frozen=True)
class Skipped:
    """A row that gives no ROI."""

    lesion: Lesion
    reason: str  # A few words, the same for all rows with this cause.
    detail: str = ""
    other_axes: tuple[str, ...] = ()  # Changes of axes that would put it in the breast.


@dataclass(frozen=True)
class Listing:
    """A source's rows, with what is known about images that do not say it themselves."""

    rows: list[Lesion | Skipped]
    record: dict[str, Any]  # How the source was read, for prepare.json.
    spacing_mm: float | None = None
    bits: int | None = None  # How many bits of a 16-bit image are in use.
    notes: list[str] = field(default_factory=list)  # What the user should hear of.
