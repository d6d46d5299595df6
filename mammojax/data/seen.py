"""The patients and pictures that some weights have learnt from, and who among others they are."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mammojax.data.copies import find_copies
from mammojax.data.fingerprints import SIDE
from mammojax.data.patients import join_patients, person_id
from mammojax.data.rois import Rois
from mammojax.data.sets import ids_as_typed

BY_PICTURE, BY_ID = "picture", "id"
_NO_FINGERPRINT = np.zeros((SIDE, SIDE), np.int8)


@dataclass(frozen=True, eq=False)
class Seen:
    """Join two with `|`. `Seen()` is nothing, and false."""

    patients: frozenset[str] = frozenset()
    # Fingerprints by hash. A workdir of format 1 has none, and knows only exact repeats.
    pictures: Mapping[str, np.ndarray | None] = field(default_factory=dict)

    def __or__(self, other: Seen) -> Seen:
        known = {name: each for name, each in self.pictures.items() if each is not None}
        return Seen(self.patients | other.patients, {**self.pictures, **other.pictures, **known})

    def __bool__(self) -> bool:
        return bool(self.patients or self.pictures)

    def recognise(self, rois: Rois, ids_clash: bool = False) -> np.ndarray:
        """For each ROI, how its patient is known: `BY_PICTURE`, `BY_ID`, or else empty.

        One copy of a picture gives away all its patient's ROIs. `ids_clash` says that an equal
        id is another person's.
        """
        new, count = rois.pictures, len(rois)
        blanks = set(new.hashes[new.blank])  # Equal blanks are no copies, and must join nothing.
        old = {name: each for name, each in self.pictures.items() if name not in blanks}
        prints = [_NO_FINGERPRINT if each is None else each for each in old.values()]
        first = find_copies(
            np.concatenate([new.hashes, np.array(list(old), str)]),
            np.concatenate([new.fingerprints, np.array(prints, np.int8).reshape(-1, SIDE, SIDE)]),
            as_one=len(old),
        )
        pictured = np.isin(first[:count], first[count:])
        known = set() if ids_clash else {person_id(patient) for patient in self.patients} - {""}
        named = [person_id(patient) in known for patient in ids_as_typed(rois.table)]
        people = join_patients(rois, np.where(new.blank, np.arange(count), first[:count]))
        found = pd.DataFrame({BY_PICTURE: pictured, BY_ID: named}).groupby(people).transform("any")
        return np.select([found[BY_PICTURE], found[BY_ID]], [BY_PICTURE, BY_ID], "")


def seen_by_any(parts: Iterable[Seen]) -> Seen:
    whole = Seen()
    for part in dict.fromkeys(parts):
        whole |= part
    return whole
