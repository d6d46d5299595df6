"""A data set that is a folder for each class, with or without `train/` and `test/` above them."""

import re
from collections import Counter
from pathlib import Path

import pandas as pd

from mammojax.data.dicom import is_dicom
from mammojax.data.file_lists import files_below, split_word
from mammojax.data.images import IMAGE_SUFFIXES, read_image
from mammojax.data.labels import parse_label
from mammojax.data.manifest import MAX_ROIS, PATTERN_OPTION, StoredRois, has_manifest
from mammojax.data.patient_patterns import patients_from_paths, pattern_advice
from mammojax.errors import UserError
from mammojax.terminal import say

_MASK = re.compile(r"[_ -]mask_?\d*\.\w+$", re.IGNORECASE)


def open_class_folders(
    folder: Path, patient_pattern: str | None, labelled: bool = True
) -> StoredRois | None:
    """The images of class folders; None if `folder` is not laid out so, or has a manifest.

    With `labelled=False`, patients are optional, `label` is text, and images outside the class
    folders are kept with an empty one.
    """
    if not folder.is_dir() or has_manifest(folder, strictly=bool(patient_pattern)):
        return None
    table = list_class_folders(folder, patient_pattern, labelled)
    if table is None:
        return None
    names = table["image"].tolist()
    return StoredRois(table, lambda index: read_image(folder / names[index]), None)


def list_class_folders(
    folder: Path, patient_pattern: str | None, labelled: bool = True, option: str = PATTERN_OPTION
) -> pd.DataFrame | None:
    """The manifest that class folders stand for, sorted by `roi`."""
    names = [name for name in files_below(folder) if _is_picture(folder, name)]
    places = {name: _place(name) for name in names}
    if not _are_classes({word for word, _ in places.values()}):
        return None
    if len(names) > MAX_ROIS:
        raise UserError(f"{folder} has {len(names):,} images, over the limit of {MAX_ROIS:,} ROIs.")
    labels = {word: parse_label(word) for word, _ in set(places.values())}
    left_out = {name: "masks" for name in names if _MASK.search(name)}
    if labelled:
        strays = (name for name in names if labels[places[name][0]] is None)
        left_out |= {name: f"in {places[name][0] or '.'}/, which is no class" for name in strays}
    for why, count in Counter(left_out.values()).items():
        say(f"{count:,} images of {folder} are left out: they are {why}.")
    names = [name for name in names if name not in left_out]
    if not names:
        raise UserError(f"The class folders of {folder} hold only masks. Give those of the images.")

    columns: dict[str, list] = {"roi": names}
    if patient_pattern:
        columns["patient"] = patients_from_paths(names, patient_pattern, option)
    elif labelled:
        raise UserError(
            f"{folder} does not say which images belong to the same patient. That is needed, so "
            f"that nobody is both trained and tested on. {pattern_advice(names, option)}"
        )
    found = [labels[places[name][0]] for name in names]
    columns["label"] = found if labelled else ["" if n is None else str(n) for n in found]
    columns["image"] = names
    if any(splits := [places[name][1] for name in names]):
        columns["split"] = splits
    return pd.DataFrame(columns)


def _is_picture(folder: Path, name: str) -> bool:
    """Pictures that cannot be read count too, so that they are refused and not lost."""
    if name.lower().endswith((*IMAGE_SUFFIXES, ".bmp", ".gif", ".webp", ".jp2", ".ima")):
        return True
    # Archives export DICOM with no suffix, or named by a UID.
    unnamed = not re.search(r"\.[A-Za-z]\w*$|DICOMDIR$", name)
    return unnamed and (folder / name).is_file() and is_dicom(folder / name)


def _place(name: str) -> tuple[str, str]:
    """The folder that should name an image's class, and its split, in either order."""
    first, second, *_ = *name.split("/")[:-1], "", ""
    if split := split_word(first):
        return second, split
    return first, split_word(second)


def _are_classes(folders: set[str]) -> bool:
    classes = {name for name in folders if parse_label(name) is not None}
    if any(len(name) > 3 for name in classes):
        return True
    # `0` and `1` beside `2`, or `B` and `M` beside `A`, count something else, such as patients.
    return classes == folders and len(set(map(parse_label, classes))) == 2
