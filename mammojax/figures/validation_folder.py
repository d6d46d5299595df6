"""The folder that `validate` writes. It replaces only what an earlier validation left there."""

import hashlib
import json
from pathlib import Path
from typing import Any

from mammojax.analysis.validation import Validation
from mammojax.data.written import write_table
from mammojax.errors import UserError
from mammojax.figures.report import OwnFigures, write_study
from mammojax.results import FORMAT
from mammojax.storage import write_json

PREDICTIONS, LEFT_OUT, GALLERY, _RECORD = (
    "predictions.csv",
    "left_out.csv",
    "gallery.html",
    ".validation",
)
_WRITTEN = (
    *(PREDICTIONS, LEFT_OUT, GALLERY, "summary.json", "report.html"),
    *("label_audit.csv", "report_key.csv", "tables", "figures", "config.json"),
)


def check_folder(out: Path) -> None:
    """Refuses a folder in which writing could cost the user anything."""
    if any(path.is_file() for path in (out, *out.parents)):
        raise UserError(f"{out} is a file, or inside one. Pass a new folder as --out.")
    try:
        checksums = json.loads((out / _RECORD).read_bytes())["checksums"]
    except FileNotFoundError, ValueError:
        if taken := [name for name in _WRITTEN if (out / name).exists()]:
            raise UserError(
                f"{out} holds {', '.join(taken)}, which no validation wrote. "
                "Pass a new folder as --out."
            ) from None
        return
    for name, checksum in checksums.items():
        if (out / name).exists() and _checksum(out / name) != checksum:
            raise UserError(
                f"{out / name} was edited, and would be written again. Move it away, or pass a new "
                "folder as --out."
            )


def write_validation(study: Validation, out: Path, figures: OwnFigures) -> dict[str, Any]:
    """Everything but the gallery, which needs pictures. Returns the summary."""
    left_out = study.listed.loc[study.listed["reason"] != "", ["roi", "patient", "reason"]]
    tables = {PREDICTIONS: study.predictions, LEFT_OUT: left_out}
    summary = study.summary  # What can be refused is, before anything is written.
    write_json(out / _RECORD, {"format": FORMAT, "checksums": {}})
    for name, table in tables.items():
        write_table(table, out / name)
    checksums = {name: _checksum(out / name) for name in tables}
    write_json(out / _RECORD, {"format": FORMAT, "checksums": checksums})
    (out / GALLERY).unlink(missing_ok=True)
    write_study(study, out, figures)
    return summary


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
