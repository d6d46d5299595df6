"""Which ROIs may be of one person, and so must stay on one side of every split."""

import re
import unicodedata

import numpy as np
import pandas as pd

from mammojax.data.rois import Rois
from mammojax.errors import UserError
from mammojax.terminal import say


def patient_groups(rois: Rois) -> np.ndarray:
    """Each row's group, counted from 0: one patient, or several who may be the same person.

    Those are patients who share a picture, or whose ids differ only in letter case or spaces.
    """
    return pd.factorize(group_names(rois), sort=True)[0]


def group_names(rois: Rois) -> np.ndarray:
    """Each row's group, named by its first patient in sorted order."""
    patients = _patients(rois)
    parent = {patient: patient for patient in patients}

    def root(patient: str) -> str:
        while parent[patient] != patient:
            parent[patient] = parent[parent[patient]]
            patient = parent[patient]
        return patient

    owners: dict[str, str] = {}
    for patient, picture in zip(patients, np.asarray(rois.pictures).tolist(), strict=True):
        first, second = sorted((root(patient), root(owners.setdefault(picture, patient))))
        parent[second] = first
    return np.array([root(patient) for patient in patients], object)


def plain_id(text: str) -> str:
    """Text without what typing varies: case, spaces, invisible marks, and the `.0` of `7.0`."""
    text = re.sub(r"[\s\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", text).casefold())
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def refuse_leaks(rois: Rois, parts: np.ndarray, column: str) -> np.ndarray:
    for what, keys in (("patient", _patients(rois)), ("picture", np.asarray(rois.pictures))):
        first_row = pd.Series(range(len(keys))).groupby(keys).transform("first").to_numpy()
        leaks = np.flatnonzero(parts != parts[first_row])
        if len(leaks):
            one, other = (
                f"ROI {rois.table['roi'][row]!r} of patient {rois.table['patient'][row]!r} "
                f"in {parts[row]!r}"
                for row in (first_row[leaks[0]], leaks[0])
            )
            raise UserError(
                f"In {rois.source}, the {column} column puts the same {what} on both sides: {one}, "
                f"and {other} ({what}s affected: {len(set(keys[leaks]))}). "
                f"Keep each {what} on one side, or use split.kind=cv."
            )
    return parts


def report_repeats(rois: Rois) -> None:
    table = rois.table[["roi", "patient", "label"]].assign(
        picture=rois.pictures, person=_patients(rois)
    )
    repeats = table[table["picture"].duplicated(keep=False)].groupby("picture", sort=False)
    if repeats.ngroups:
        example = " and ".join(map(repr, next(iter(repeats))[1]["roi"][:2]))
        differing = (repeats[["person", "label"]].nunique() > 1).sum()
        say(
            f"Repeated pictures: {repeats.ngroups:,}, such as {example}. "
            f"Under several patients, who stay in one fold: {differing['person']:,}. "
            f"With both labels: {differing['label']:,}."
        )
    spellings = table.drop_duplicates("patient")
    if len(alike := spellings[spellings["person"].duplicated(keep=False)].sort_values("person")):
        example = " and ".join(map(repr, alike["patient"][:2]))
        say(f"Ids that differ only in case or spaces, such as {example}, count as one patient.")


def _patients(rois: Rois) -> np.ndarray:
    return np.array([plain_id(patient) for patient in rois.table["patient"].tolist()], object)
