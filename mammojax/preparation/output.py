"""The folder that `prepare` writes. It replaces only what the same preparation wrote before."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mammojax.data.labels import CLASS_NAMES
from mammojax.data.written import write_table
from mammojax.errors import UserError
from mammojax.preparation.contact_sheet import PAGE_ROIS, Page, write_mammograms, write_page
from mammojax.preparation.cutting import Cut
from mammojax.preparation.noted_files import read_note
from mammojax.preparation.sources.lesions import Lesion, Skipped
from mammojax.preparation.workers import run_tasks
from mammojax.storage import atomic, digest, write_json

FORMAT = 1
RECORD, MANIFEST, SKIPPED = "prepare.json", "rois.csv", "skipped.csv"
SHEET, MAMMOGRAM_SHEET, IMAGES = "contact_sheet.png", "contact_sheet_mammograms.png", "images"
_FURTHER_SHEET = re.compile(r"contact_sheet_(\d{3,}|mammograms)\.png")
_IDS = ["roi", "patient", "label"]


def image_name(lesion: Lesion) -> str:
    """A path within the folder that is safe on every system, and differs for every ROI."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", lesion.roi)[-80:].strip("_-")
    return f"{IMAGES}/{readable or 'roi'}-{digest(lesion.roi)[:8]}.png"


def check_folder(out: Path, record: dict[str, Any]) -> dict[str, Any] | None:
    """Refuses an `out` in which this preparation could cost anything that it holds.

    Returns the record of the ROIs that are there, if any are.
    """
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give a new folder as OUT.")
    try:
        before = json.loads((out / RECORD).read_bytes())
        ours = before["format"] == FORMAT and {"settings", "source_id"} <= set(before)
    except FileNotFoundError, ValueError, KeyError, TypeError:
        ours = False
    if not ours:
        names = (RECORD, MANIFEST, SKIPPED, SHEET, IMAGES, *(p.name for p in _further_sheets(out)))
        if taken := [name for name in names if (out / name).exists()]:
            raise UserError(
                f"{out} already holds {', '.join(taken)}, which this version of prepare did not "
                "write. Give a new folder as OUT."
            )
    elif any((out / IMAGES).glob("*.png")) or (out / MANIFEST).exists():
        _check_same(out, before, record)
        return before
    return None


def claim_folder(out: Path, record: dict[str, Any]) -> None:
    if not (out / MANIFEST).exists():  # Else the record describes that table until both are new.
        write_json(out / RECORD, record)


def _check_same(out: Path, before: dict[str, Any], record: dict[str, Any]) -> None:
    if before["source_id"] != record["source_id"]:
        raise UserError(f"{out} holds the ROIs of another SOURCE. Give a new folder as OUT.")
    old, new = ({"windowing": True} | each["settings"] for each in (before, record))
    if changed := [f"{k} was {old.get(k)}, now {new[k]}" for k in new if old.get(k) != new[k]]:
        raise UserError(
            f"{out} holds ROIs made with other settings ({'; '.join(changed)}). "
            "Give a new folder as OUT."
        )
    if (out / MANIFEST).exists() and _checksum(out / MANIFEST) != before.get("rois_sha256"):
        raise UserError(
            f"{out / MANIFEST} was edited, and prepare would write it again. "
            "Move it away first, or give a new folder as OUT."
        )


def skipped_table(skipped: list[Skipped]) -> pd.DataFrame:
    rows = [(*_identify(row.lesion), row.reason, row.detail, row.lesion.origin) for row in skipped]
    return pd.DataFrame(rows, columns=[*_IDS, "reason", "detail", "source"])


def planned_table(lesions: list[Lesion]) -> pd.DataFrame:
    """The columns of rois.csv that are known before any image is read."""
    table = pd.DataFrame(map(_identify, lesions), columns=_IDS)
    if lesions and "split" in lesions[0].extra:
        table["split"] = [lesion.extra["split"] for lesion in lesions]
    return table.sort_values("roi", ignore_index=True)


def write_skipped(out: Path, skipped: list[Skipped]) -> pd.DataFrame:
    write_table(table := skipped_table(skipped), out / SKIPPED)
    return table


def write_sheets(
    out: Path, cuts: list[Cut], pictures: dict[Path, np.ndarray], mammograms: int, workers: int
) -> None:
    """Pages of all the ROIs, and one of the `pictures` that were drawn of some `mammograms`."""
    cuts, pages = sorted(cuts, key=lambda cut: cut.lesion.roi), []
    for number, start in enumerate(range(0, len(cuts), PAGE_ROIS), 1):
        shown = cuts[start : start + PAGE_ROIS]
        title = f"ROIs {start + 1:,} to {start + len(shown):,} of {len(cuts):,}. "
        title += "Lesions should be bright, and centred on the ticks."
        rois = [(cut.lesion.roi, cut.lesion.label, out / image_name(cut.lesion)) for cut in shown]
        key = digest(title, [(*_identify(cut.lesion), cut.key) for cut in shown])
        name = SHEET if number == 1 else f"contact_sheet_{number:03}.png"
        pages.append(Page(out / name, title, rois, key))
    for path in set(_further_sheets(out)) - {page.path for page in pages}:
        if read_note(path):
            path.unlink()
    for page, written in run_tasks(write_page, pages, workers):
        if not written:
            raise UserError(f"The process that drew {page.path} ended. Run the command again.")
    if pictures:
        named = [(image.name, pictures[image]) for image in sorted(pictures)]
        write_mammograms(out / MAMMOGRAM_SHEET, named, mammograms)


def _further_sheets(out: Path) -> list[Path]:
    return [path for path in out.glob("contact_sheet_*.png") if _FURTHER_SHEET.fullmatch(path.name)]


def write_rois(out: Path, cuts: list[Cut], record: dict[str, Any]) -> pd.DataFrame:
    """Writes the final record and, last of all, the manifest."""
    table = pd.DataFrame(
        dict(zip(_IDS, _identify(cut.lesion), strict=True))
        | {"image": image_name(cut.lesion), **cut.lesion.extra, **cut.facts}
        for cut in sorted(cuts, key=lambda cut: cut.lesion.roi)
    )
    with atomic(out / MANIFEST) as partial:
        write_table(table, partial)
        (out / MANIFEST).unlink(missing_ok=True)
        write_json(out / RECORD, record | {"rois_sha256": _checksum(partial)})
    return table


def _identify(lesion: Lesion) -> tuple[str, str, str]:
    return lesion.roi, lesion.patient, "" if lesion.label is None else CLASS_NAMES[lesion.label]


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
