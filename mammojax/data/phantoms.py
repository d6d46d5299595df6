"""Synthetic masses on textured backgrounds, so that everything runs with no data.

Each patient has a hidden severity, higher on average when malignant, which makes the mass more
spiculated, irregular and dense. The two classes' severities overlap, so no model reaches AUC 1.
A phantom is a continuous picture that depends only on its patient and view, sampled at any size.
"""

from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd
from PIL import Image

from mammojax.data.written import write_table
from mammojax.errors import UserError

VERSION = 1  # Part of the phantoms' identity: raise it whenever their pictures change.
VIEWS = ("CC", "MLO")
SIZE = 64
_ORIGIN = "synthetic phantom"  # in the column `origin` of a manifest that `write_phantoms` wrote
_SEPARATION = 1.7  # Between the classes' mean severities, in standard deviations: AUC 0.89 at best.
_WAVES = 48  # Cosines along each axis of the background.
_ANGLES = np.linspace(-np.pi, np.pi, 360, dtype=np.float32)


class Phantoms:
    """The table of `patients` patients with two views each, and a picture for each row."""

    def __init__(self, patients: int) -> None:
        patient = np.arange(patients).repeat(len(VIEWS))
        # Evenly spread quantiles, so that a dozen patients are as typical as a thousand.
        noise = np.array([NormalDist().inv_cdf(q) for q in (patient + 1) * 2**0.5 % 1])
        # RandomState, since NumPy promises never to change its streams. It fills row by row, so
        # the first patients are the same whatever their number.
        size, density = np.random.RandomState(1).random_sample((patients, 2))[patient].T
        x, y = np.random.RandomState(2).uniform(0.3, 0.7, (len(patient), 2)).T
        label, fold = patient % 2, patient // 2 % 4
        self._severity = noise + _SEPARATION * (label - 0.5)
        self._density = 1 + (4 * density).astype(int)
        self._circle = np.stack([x, y, 0.12 + 0.07 * size], axis=1).round(3)
        ids = [f"phantom{number:05d}" for number in patient]
        views = VIEWS * patients
        self.table = pd.DataFrame(
            {
                "roi": [f"{name}_{view}" for name, view in zip(ids, views, strict=True)],
                "patient": ids,
                "label": label,
                "split": np.where(fold == 3, "test", "train"),
                "fold": fold.astype(str),
                "view": views,
                "density": self._density.astype(str),
                "margins": np.where(self._severity > 0, "spiculated", "smooth"),
                **{
                    name: [f"{value:.3f}" for value in values]
                    for name, values in zip(
                        ("mass_x", "mass_y", "mass_radius"), self._circle.T, strict=True
                    )
                },
            }
        )

    def render(self, row: int, size: int) -> np.ndarray:
        """One row's picture: float32 [size, size], within 0-255."""
        random = np.random.RandomState([3, row])
        axis = (np.arange(size, dtype=np.float32) + 0.5) / size
        tissue = _texture(random, axis) * (7 + 1.5 * float(self._density[row]))
        malignancy = float(1 / (1 + np.exp(-1.5 * self._severity[row])))
        x, y, radius = self._circle[row].tolist()
        mass = _mass(random, (axis - x) / radius, (axis[:, None] - y) / radius, malignancy)
        return np.clip(90 + tissue + (55 + 30 * malignancy) * mass, 0, 255)


def write_phantoms(
    folder: str | Path, patients: int = 200, first: int = 0, size: int = SIZE
) -> Path:
    """Writes synthetic masses as PNG files with a `manifest.csv`, to try mammojax without data.

    Results on them are marked as synthetic. Repeating the call changes nothing.

    Args:
        folder: A new or empty folder.
        patients: How many, with two views each. Every second patient is malignant.
        first: The first patient's number. Sets whose numbers do not overlap share no patient.
        size: The pictures' side in pixels.

    Returns:
        The manifest.

    Example:
        >>> mammojax.write_phantoms("my-masses", patients=24).name
        'manifest.csv'
        >>> mammojax.write_phantoms("new-masses", patients=12, first=1000).name
        'manifest.csv'
    """
    if not (patients > 0 and first >= 0 and first + patients <= 100_000 and 16 <= size <= 2048):
        raise UserError("Phantoms' patient numbers are 0 to 99,999, and their size is 16 to 2,048.")
    made, folder = Phantoms(first + patients), Path(folder).expanduser()
    table = made.table.loc[first * len(VIEWS) :, ["roi", "patient", "view", "density"]]
    table.insert(0, "image", table.pop("roi") + f"_{size}.png")
    table.insert(1, "label", made.table["label"].map({0: "benign", 1: "malignant"}))
    manifest, names = folder / "manifest.csv", set(table["image"])
    held = {path.name for path in folder.glob("*")} - {manifest.name}
    if not (held == names if manifest.exists() else held <= names):
        raise UserError(f"{folder} holds other files. Give a new folder for the phantoms.")
    folder.mkdir(parents=True, exist_ok=True)
    for row, name in table["image"].items():
        Image.fromarray(made.render(row, size).round().astype(np.uint8)).save(folder / name)
    if not manifest.exists():  # it may have columns that the user added
        write_table(table.assign(origin=_ORIGIN), manifest)
    return manifest


def holds_phantoms(table: pd.DataFrame) -> bool:
    """Whether any of a manifest's rows are from `write_phantoms`."""
    return "origin" in table and bool((table["origin"] == _ORIGIN).any())


def _texture(random: np.random.RandomState, axis: np.ndarray) -> np.ndarray:
    """Noise of unit variance whose power falls with frequency cubed, as breast tissue's does."""
    waves = np.arange(_WAVES, dtype=np.float32)
    amplitude = (waves**2 + waves[:, None] ** 2 + 9) ** -0.75
    amplitude[0, 0] = 0
    weights = amplitude * random.uniform(-1, 1, amplitude.shape).astype(np.float32)
    basis = np.cos(np.pi * axis[:, None] * waves)
    return basis @ weights @ basis.T * (12**0.5 / np.linalg.norm(amplitude))


def _mass(
    random: np.random.RandomState, x: np.ndarray, y: np.ndarray, malignancy: float
) -> np.ndarray:
    """A mass of radius about 1 and height about 1. `malignancy`, 0 to 1, roughens its margin."""
    lobes = np.arange(2, 7)[:, None]
    depth = random.random_sample(lobes.shape) * np.where(lobes == 2, 0.15, 0.1 * malignancy)
    outline = 1 + (depth * np.cos(lobes * _ANGLES + random.uniform(0, 7, lobes.shape))).sum(0)
    directions, lengths = random.uniform((-np.pi, 0.5), (np.pi, 1), (14, 2)).T[..., None]
    spicules = (lengths * np.exp(150 * (np.cos(_ANGLES - directions) - 1))).max(0)

    angle = ((np.arctan2(y, x) + np.pi) * ((len(_ANGLES) - 1) / (2 * np.pi)) + 0.5).astype(int)
    distance = np.sqrt(x * x + y * y) / outline.astype(np.float32)[angle]
    body = 0.5 + 0.5 * np.tanh((1 - distance) / (0.1 + 0.15 * malignancy))
    rays = spicules.astype(np.float32)[angle] * np.clip(1.7 - 0.65 * distance, 0, 1)
    return body * (1 - 0.2 * np.minimum(distance, 1) ** 2) + malignancy * rays * (1 - body)
