"""Tables as people save them."""

import csv
import io
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from mammojax.data.written import unescape
from mammojax.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_TABLE_BYTES = 100 * 10**6
HEADER_ROWS = 50  # How far down the header may be.
_SEPARATORS = ",;\t|"
_SAVE_AS = 'Save it as "CSV UTF-8" or .xlsx.'

Row = list[str]


def column_name(text: str) -> str:
    """The name under which `read_table` gives a column: `Image View` is `image_view`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", text).lower()).strip("_")


def read_table(path: Path, required: Sequence[str] = ()) -> pd.DataFrame:
    """Reads a CSV, TSV or .xlsx file whose header is the first row with the `required` columns.

    Every cell is stripped text, and the index is the row number that a spreadsheet shows.
    """
    path = Path(path)
    wanted = [column_name(name) for name in required]
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path of the table.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is over {MAX_TABLE_BYTES // 10**6} MB, the limit for a table.")
    read = _workbook_rows if path.suffix.lower() == ".xlsx" else _text_rows
    rows = [[unescape(cell.strip()) for cell in row] for row in read(path, wanted)]
    if not any(map(any, rows)):
        raise UserError(f"{path} is empty. It needs a header and a row for each image.")
    start = _header_index(rows, wanted)
    names = [column_name(cell) for cell in rows[start]]
    _check_header(path, start + 1, names, wanted)

    body = {}
    for number, row in enumerate(rows[start + 1 :], start + 2):
        if any(row[len(names) :]):
            raise UserError(
                f"{path}, row {number} has more cells than the header's {len(names)}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
        if any(row) and row != rows[start]:  # Joined files repeat their header.
            body[number] = (row + [""] * len(names))[: len(names)]
    if not body:
        raise UserError(f"{path} has a header and no rows. Add a row for each image.")
    table = pd.DataFrame(list(body.values()), index=list(body), columns=names, dtype=str)
    return table.loc[:, table.columns != ""]


def _likeness(row: Row, wanted: Sequence[str]) -> tuple[int, int]:
    """How much a row looks like the header: its wanted names, then its filled cells."""
    names = {column_name(cell) for cell in row} - {""}
    return len(names.intersection(wanted)), len(names)


def _header_index(rows: list[Row], wanted: Sequence[str]) -> int:
    likeness = [_likeness(row, wanted) for row in rows[:HEADER_ROWS]]
    complete = [i for i, (found, _) in enumerate(likeness) if wanted and found == len(set(wanted))]
    if complete:  # A note above the table, such as `Image, 128 px`, is narrower than the header.
        return max(complete, key=lambda i: (likeness[i][1], -i))
    # A header may leave a column unnamed, as pandas does its index.
    found, filled = max(likeness)
    enough = (found, max(filled - 1, min(filled, 2)))
    return next(i for i, like in enumerate(likeness) if like >= enough)


def _check_header(path: Path, number: int, names: list[str], wanted: Sequence[str]) -> None:
    if missing := [name for name in wanted if name not in names]:
        present = ", ".join(name[:40] for name in names[:40] if name)
        raise UserError(
            f"{path} has no {' or '.join(map(repr, missing))} column. Its header, taken to be row "
            f"{number}, has: {present}. Add the column, or rename the one that holds it."
        )
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]!r}. Rename or remove one.")


def _text_rows(path: Path, wanted: Sequence[str]) -> list[Row]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. {_SAVE_AS}") from error
    if "\0" in text:
        raise UserError(f"{path} holds NUL bytes, so it is damaged or not UTF-8 text. {_SAVE_AS}")
    text = re.sub(r'" +$', '"', text, flags=re.MULTILINE)

    def records(text: str, separator: str, strict: bool) -> Iterator[Row]:
        lines = io.StringIO(text)
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def best_header(separator: str) -> tuple[int, int]:
        top = islice(records(text[: csv.field_size_limit()], separator, False), HEADER_ROWS)
        return max((_likeness(row, wanted) for row in top), default=(0, 0))

    rows: list[Row] = []
    try:
        # Strictly, since otherwise one stray quote swallows the rows after it.
        for row in records(text, max(_SEPARATORS, key=best_header), True):
            rows.append(row)
    except csv.Error as error:
        raise UserError(
            f"{path}, row {len(rows) + 1} cannot be read ({error}). Look for a stray quote there."
        ) from error
    return rows


def _workbook_rows(path: Path, wanted: Sequence[str]) -> list[Row]:
    """The rows of the one sheet that has the wanted columns."""
    import openpyxl

    sheets = {}
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # About styles.
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs record a wrong size.
                sheets[sheet.title] = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
    except Exception as error:  # openpyxl lets through whatever its ZIP and XML readers raise.
        raise UserError(f"{path} is not a readable workbook ({error}). {_SAVE_AS}") from error
    likeness = {
        title: max((_likeness(row, wanted) for row in rows[:HEADER_ROWS]), default=(0, 0))
        for title, rows in sheets.items()
    }
    complete = [title for title, (found, _) in likeness.items() if found == len(set(wanted))]
    if wanted and len(complete) > 1:
        raise UserError(
            f"{path} has the table's columns in several sheets: {', '.join(complete)}. "
            "Join them, or save the right one as a file of its own."
        )
    return sheets[max(likeness, key=likeness.__getitem__)] if sheets else []


def _shown(cell: Any) -> str:
    """A workbook's cell as the user sees it: 7.0 is `7`, and `007` if it is formatted so."""
    value = cell.value
    if type(value) in (int, float) and float(value).is_integer():
        width = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(width)
    return "" if value is None else str(value)
