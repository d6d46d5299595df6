"""The CSV files that mammojax writes: safe to open in a spreadsheet, and read back exactly."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from mammojax.errors import UserError
from mammojax.storage import atomic

# What a spreadsheet would run: a sign that does not start a plain number, or = or @. Apostrophes
# before it count too, so that adding one can be undone exactly.
_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?\Z)\s*[=+@-]")

# Earlier versions of pandas lose a float's last digits unless asked; later ones warn if asked.
_EXACT_FLOATS = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Writes a CSV atomically. Text that would be a formula gets an apostrophe before it."""
    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        texts = [cell for cell in frame[name].unique() if isinstance(cell, str)]
        if any(map(_FORMULA.match, texts)):
            safe[name] = frame[name].map(_escape)
    with atomic(Path(path)) as partial:
        safe.rename(columns=_escape).to_csv(partial, index=False, lineterminator="\n")


def read_written_table(path: Path, text_columns: Collection[str]) -> pd.DataFrame:
    """Undoes `write_table`. `text_columns` stay text; in the others, an empty cell is NaN."""
    try:
        names = list(pd.read_csv(path, nrows=0).columns)
        text = [name for name in names if unescape(name) in text_columns]
        frame = pd.read_csv(
            path,
            dtype=dict.fromkeys(text, str),
            keep_default_na=False,
            na_values={name: [""] for name in names if name not in text},
            skip_blank_lines=False,
            **_EXACT_FLOATS,
        )
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Run the command that wrote it.") from error
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        if any(unescape(cell) is not cell for cell in frame[name].dropna().unique()):
            frame[name] = frame[name].map(unescape)
    return frame.rename(columns=unescape)


def _escape(cell: Any) -> Any:
    return "'" + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell) else cell
