"""Opens the data set that a path names, or several sets as one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mammojax.data import tfds
from mammojax.data.class_folders import open_class_folders
from mammojax.data.manifest import (
    MAX_ROIS,
    StoredRois,
    find_manifest,
    loose_images,
    open_images,
    open_manifest,
)
from mammojax.data.patient_patterns import patients_from_paths
from mammojax.errors import UserError

type Paths = str | Path | Sequence[str | Path]
PATTERN_OPTION = "--patient-pattern"  # of the commands that score
_USUAL_STEMS = ("manifest", "rois")


@dataclass(frozen=True, eq=False)
class OpenSets:
    """ROIs whose images are still to be read."""

    table: pd.DataFrame  # Sorted by `roi`.
    read: Callable[[int], np.ndarray]  # The stored image of a row.
    preparations: list[dict | None]  # For each row, the record that `prepare` left of its set.
    source: str  # For messages.


def open_sets(
    paths: Paths,
    labelled: bool = True,
    ids_clash: bool = False,
    patient_pattern: str | None = None,
    usual_pattern: str | None = None,
) -> OpenSets:
    """Of several sets, each ROI's id starts with its set's name, which is also its `source`.

    With `ids_clash`, so does its patient's id. A set that names no patients gets them by
    `patient_pattern`, or else by `usual_pattern` if that fits all its paths.
    """
    given = [paths] if isinstance(paths, str | Path) else paths
    opened = []
    for path in given:
        file, stored = _open_set(Path(path).expanduser(), labelled, patient_pattern)
        opened.append((file, _with_patients(stored, patient_pattern, usual_pattern)))
    source = " and ".join(str(path) for path, _ in opened)
    if len(opened) == 1:
        stored = opened[0][1]
        return OpenSets(stored.table, stored.read, [stored.preparation] * len(stored.table), source)

    files, sets = zip(*opened, strict=True)
    if (count := sum(len(stored.table) for stored in sets)) > MAX_ROIS:
        raise UserError(f"{source} have {count:,} rows, over the limit of {MAX_ROIS:,} ROIs.")
    prepared = [(file, stored.preparation) for file, stored in opened if stored.preparation]
    for file, preparation in prepared[1:]:
        refuse_other_preparation(preparation, file, *prepared[0][::-1])
    tables = [
        _named(stored.table, name, ids_clash)
        for stored, name in zip(sets, _short_names(files), strict=True)
    ]
    table = pd.concat(tables, keys=range(len(sets))).fillna("").sort_values("roi")
    places = table.index.tolist()
    return OpenSets(
        table.reset_index(drop=True),
        lambda row: sets[places[row][0]].read(places[row][1]),
        [sets[number].preparation for number, _ in places],
        source,
    )


def open_new(
    trained: dict[str, Any], path: Paths, ids_clash: bool, patient_pattern: str | None
) -> OpenSets:
    """New ROIs for a model. `trained` is the `data` of its config.json."""
    sets = open_sets(path, False, ids_clash, patient_pattern, trained.get("patient_pattern"))
    for each in {id(each): each for each in sets.preparations}.values():
        refuse_other_preparation(each, sets.source, trained["preparation"], "the training data")
    return sets


def image_paths(table: pd.DataFrame) -> list[str]:
    return table["image" if "image" in table else "roi"].tolist()


def ids_as_typed(table: pd.DataFrame) -> list[str]:
    """Each row's patient as its own set names them; empty where it names none."""
    blank = [""] * len(table)
    pairs = zip(table.get("patient", blank), table.get("source", blank), strict=True)
    return [patient.removeprefix(f"{name}/") if name else patient for patient, name in pairs]


def refuse_other_preparation(
    given: dict | None, source: object, wanted: dict | None, model: object
) -> None:
    """ROIs that `prepare` cut in two ways differ more in that than in their lesions."""
    if not (given and wanted):
        return
    ours, theirs = ({"windowing": True} | each["settings"] for each in (wanted, given))
    if differing := [f"{key}={ours[key]}" for key in ours if ours[key] != theirs.get(key)]:
        options = prepare_options(wanted)
        raise UserError(
            f"{source} was not prepared in the same way as {model}. "
            f"Prepare it with {', '.join(differing)}{f', by{options}' if options else ''}."
        )


def prepare_options(preparation: dict | None) -> str:
    """The options of `prepare` that cut ROIs as a record says, each after a space."""
    settings = (preparation or {}).get("settings", {})
    if not settings.get("window"):
        return ""
    switches = {"exclude-large": settings["exclude_large"], "background": settings["background"]}
    switches |= {} if settings.get("windowing", True) else {"windowing": False}
    return (
        f" --window {settings['window']:g}{settings['unit']} --size {settings['size']}"
        + "".join(f" --{'' if on else 'no-'}{name}" for name, on in switches.items())
    )


def _open_set(path: Path, labelled: bool, pattern: str | None) -> tuple[Path, StoredRois]:
    if dataset := tfds.find_dataset(path):
        return path, tfds.open_dataset(dataset)
    if stored := open_class_folders(path, pattern if labelled else None, labelled):
        return path, stored
    if not labelled and (files := loose_images(path)):
        return path, open_images(files, path if path.is_dir() else path.parent)
    path = find_manifest(path)
    return path, open_manifest(path, labelled, pattern if labelled else None)


def _with_patients(stored: StoredRois, pattern: str | None, usual: str | None) -> StoredRois:
    if "patient" not in stored.table and (tried := pattern or usual):
        with suppress(*(() if pattern else (UserError,))):
            patients = patients_from_paths(image_paths(stored.table), tried, PATTERN_OPTION)
            return replace(stored, table=stored.table.assign(patient=patients))
    return stored


def _named(table: pd.DataFrame, name: str, ids_clash: bool) -> pd.DataFrame:
    table = table.rename(columns={"source": "manifest_source"}).assign(source=name)
    for column in ("roi", "patient") if ids_clash and "patient" in table else ("roi",):
        table[column] = (f"{name}/" + table[column]).where(table[column] != "", "")
    return table


def _short_names(files: Sequence[Path]) -> list[str]:
    """Each set's own name or, if those are not unique, the last folders' that tell them apart."""
    places = []
    for file in (file.resolve() for file in files):
        named = file.parent if file.is_file() and file.stem.lower() in _USUAL_STEMS else file
        places.append([*named.parent.parts[1:], named.stem if named.is_file() else named.name])
    for depth in range(1, max(map(len, places)) + 1):
        lasts = [place[-depth:] for place in places]
        for names in ([last[0] for last in lasts], ["-".join(last) for last in lasts]):
            if len({name.casefold() for name in names}) == len(names):
                return names
    raise UserError(f"Two of {', '.join(map(str, files))} are the same set. Give each once.")
