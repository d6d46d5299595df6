"""Finds the deepest bank already computed, in memory or on disk, and keeps what it adds."""

import functools
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mammojax.allocator import release_freed_memory
from mammojax.models.fingerprint import libraries
from mammojax.models.ops.backend import on_cpu, plain_operations
from mammojax.models.stages import Weights, of_stage
from mammojax.storage import atomic, cache_folder, digest
from mammojax.training.features import Bank, bank_bytes, bank_shape, deepen, pooled_features
from mammojax.training.model import Model

# A larger entry would push most others out, and is about as quick to compute as to read.
_LARGEST_SHARE_ON_CPU, _LARGEST_SHARE_ELSEWHERE = 1 / 8, 1 / 100


@dataclass(frozen=True)
class Lineage:
    """A bank of pixels, and a key for each level that the frozen stages make of it."""

    pixels: Bank
    keys: tuple[str, ...]  # by cut


def lineage(pixels: Bank, name: Any, model: Model, frozen: Weights, cut: int) -> Lineage:
    """`name` determines the pixels, which would take long to hash for each depth."""
    arithmetic = (str(model.dtype), jax.default_backend(), plain_operations.value, _code_digest())
    keys = [digest(name, pixels.maps, arithmetic)]
    for stage in model.stages[:cut]:
        keys.append(digest(keys[-1], repr(stage.identity), of_stage(frozen, stage)))
    return Lineage(pixels, tuple(keys))


def on_disk(wanted: Lineage) -> bool:
    return _entry(wanted.keys[-1]).exists()


class FeatureCache:
    """Holds only the banks last asked for, so a ladder has at most two levels in memory."""

    def __init__(self, disk_limit: float) -> None:
        self._disk_limit = disk_limit
        self._held: dict[str, Bank] = {}
        self._pooled: dict[str, np.ndarray] = {}

    def pooled(self, pixels: np.ndarray, model: Model, frozen: Weights, views: int) -> np.ndarray:
        """The head's input, [roi, view, channel]. Earlier stages' are kept for a later tap."""
        unpooled = replace(model, stages=tuple(replace(s, pooled=False) for s in model.stages))
        levels = lineage(Bank(pixels), digest(pixels), unpooled, frozen, model.prefix).keys[1:]
        keys = [digest(level, "pooled", views) for level in levels]
        shape = (len(pixels), views, *model.outline.inputs[-2])
        if self._disk_limit and (stored := _read(keys[-1], np.float32, shape)) is not None:
            return stored
        if keys[-1] not in self._pooled:
            self._pooled |= zip(keys, pooled_features(pixels, model, frozen, views), strict=True)
        _write(keys[-1], self._pooled[keys[-1]], self._disk_limit)
        return self._pooled.pop(keys[-1])

    def banks(
        self, wanted: Sequence[Lineage], model: Model, frozen: Weights, spare_bytes: float
    ) -> list[Bank]:
        """The deepest level of each lineage. Earlier levels may use `spare_bytes` meanwhile."""
        final = {each.keys[-1] for each in wanted}
        useful = {key for each in wanted for key in each.keys}
        if (
            sum(self._held[key].values.nbytes for key in useful - final & set(self._held))
            > spare_bytes
        ):
            useful = final
        self._held = {key: bank for key, bank in self._held.items() if key in useful}
        release_freed_memory()  # or a dropped bank would stay in memory beside the next
        banks = [self._bank(each, model, frozen, spare_bytes) for each in wanted]
        self._held = {each.keys[-1]: bank for each, bank in zip(wanted, banks, strict=True)}
        return banks

    def _bank(self, wanted: Lineage, model: Model, frozen: Weights, spare_bytes: float) -> Bank:
        cut, rois = len(wanted.keys) - 1, len(wanted.pixels.values)
        for level in range(cut, -1, -1):
            bank = self._held.get(wanted.keys[level])
            fits = level == cut or bank_bytes(model, level, rois) <= spare_bytes
            if bank is None and level and fits and self._disk_limit:
                values = _read(wanted.keys[level], model.dtype, bank_shape(model, level, rois))
                bank = None if values is None else Bank(jax.device_put(values), cut=level)
            if bank is not None:
                break
        bank = bank or jax.device_put(wanted.pixels)
        if bank.cut < cut:
            bank = deepen(bank, model, frozen, cut)
            _write(wanted.keys[cut], bank.values, self._disk_limit)
        return bank


def _entry(key: str) -> Path:
    return cache_folder("features") / f"{key}.npz"


def _read(key: str, dtype: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """None if the entry is missing or fails the archive's checksum."""
    try:
        with _entry(key).open("rb") as file:
            values = np.load(file)["values"].view(dtype).reshape(shape)
        _entry(key).touch()
    except OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile:
        return None
    return values


def _write(key: str, values: Any, limit: float) -> None:
    """Stores features, and drops the entries used longest ago to stay within `limit`."""
    if values.nbytes > limit * (_LARGEST_SHARE_ON_CPU if on_cpu() else _LARGEST_SHARE_ELSEWHERE):
        return
    # A cache that is full, read-only or being cleaned by another run only costs time later.
    with suppress(OSError):
        with atomic(_entry(key)) as partial:
            np.savez(partial, values=np.asarray(values).view(np.uint8))
        entries = _entry(key).parent.glob("*.npz")
        for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime):
            limit -= entry.stat().st_size
            if limit < 0:
                entry.unlink()


@functools.cache
def _code_digest() -> str:
    """An edited layer must not meet the features of the old one."""
    package = Path(__file__).parents[1]
    files = [package / f for f in ("data/corruption.py", "data/views.py", "training/features.py")]
    return digest(libraries(), [file.read_text("utf-8") for file in files])
