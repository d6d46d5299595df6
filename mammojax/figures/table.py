"""A table, and its three forms: rounded cells for the page and LaTeX, full numbers for CSV."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from mammojax.data.written import write_table
from mammojax.storage import atomic

Cell = Callable[[dict[str, Any]], str]  # Prints one cell from a row's values.
MISSING = "\N{EN DASH}"
_ROWS_ON_A_PAGE = 45
_LATEX = {
    **{c: rf"\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # After a row's end, `[` and `*` would be its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    MISSING: "--",
}


@dataclass(frozen=True)
class Table:
    """`columns` maps a heading to its cell. The first `text_columns` of them are aligned left.

    If it is `grouped`, the first column's text is printed only where it changes.
    """

    title: str
    note: str
    values: pd.DataFrame
    columns: dict[str, Cell]
    text_columns: int = 1
    grouped: bool = False

    @cached_property
    def cells(self) -> list[list[str]]:
        rows = self.values.to_dict("records")
        cells = [[cell(row) for cell in self.columns.values()] for row in rows]
        for row, above in reversed(list(zip(cells[1:], cells, strict=False))):
            if self.grouped and row[0] == above[0]:
                row[0] = ""
        return cells

    def renamed(self, heading: str, to: str) -> Table:
        return replace(
            self, columns={to if h == heading else h: c for h, c in self.columns.items()}
        )

    def save(self, stem: Path, synthetic: bool) -> None:
        values = self.values.assign(data="synthetic") if synthetic else self.values
        write_table(values, stem.with_suffix(".csv"))
        with atomic(stem.with_suffix(".tex")) as partial:
            partial.write_text(self.latex(synthetic), encoding="utf-8")

    def latex(self, synthetic: bool) -> str:
        """A float that shrinks to the line's width, or a `longtable` if it needs several pages."""
        title = self.title + " (synthetic data)" * synthetic
        caption = rf"\caption{{{_escaped(f'{title}. {self.note}')}}}"
        alignment = ("l" * self.text_columns).ljust(len(self.columns), "r")
        rows = (" & ".join(map(_escaped, row)) + r" \\" for row in (self.columns, *self.cells))
        head, body = [r"\toprule", next(rows), r"\midrule"], [*rows, r"\bottomrule"]
        if len(self.cells) > _ROWS_ON_A_PAGE:
            start = [r"{\scriptsize", rf"\begin{{longtable}}{{{alignment}}}", rf"{caption} \\"]
            lines = [
                *start,
                *head,
                r"\endfirsthead",
                *head,
                r"\endhead",
                *body,
                r"\end{longtable}}",
            ]
        else:
            shrink = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
            start = [r"\begin{table}", r"\centering", caption, shrink]
            tabular = [rf"\begin{{tabular}}{{{alignment}}}", *head, *body, r"\end{tabular}}"]
            lines = [*start, *tabular, r"\end{table}"]
        return "\n".join([r"% Needs \usepackage{booktabs,graphicx,longtable}.", *lines, ""])


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in re.sub(r"[\s\x00-\x1f\x7f]", " ", text))


def plain(key: str, form: str | Callable[[Any], str] = "") -> Cell:
    """One value, in a format such as `.3f` or through a function."""
    write = form if callable(form) else f"{{:{form}}}".format
    return lambda row: MISSING if pd.isna(row[key]) else write(row[key])


def with_spread(key: str, spread: str, form: str = ".3f") -> Cell:
    """`0.812 ± 0.031`, or the value alone if it has no spread."""
    value = plain(key, form)
    return lambda row: value(row) + ("" if pd.isna(row[spread]) else f" ± {row[spread]:{form}}")


def interval(key: str) -> Cell:
    """`0.781 to 0.840`, from the values `KEY_low` and `KEY_high`."""
    low, high = f"{key}_low", f"{key}_high"
    return lambda row: MISSING if pd.isna(row[low]) else f"{row[low]:z.3f} to {row[high]:z.3f}"


def with_interval(key: str, scale: float = 1) -> Cell:
    """`0.812 (0.781 to 0.840)`, or `81.2 (78.1 to 84.0)` at a `scale` of 100."""

    def write(row: dict[str, Any]) -> str:
        value, low, high = (scale * row[key + end] for end in ("", "_low", "_high"))
        return with_ends(value, (low, high), "z.3f" if scale == 1 else "z.1f")

    return write


def with_ends(value: float, ends: tuple[float, float], form: str = "z.3f") -> str:
    if pd.isna(value):
        return MISSING
    return f"{value:{form}}" + f" ({ends[0]:{form}} to {ends[1]:{form}})" * pd.notna(ends[0])


def flat(measures: Mapping[str, Any]) -> dict[str, Any]:
    """As a row of values: an interval `X_ci` becomes `X_low` and `X_high`."""
    row: dict[str, Any] = {}
    for name, value in measures.items():
        ends = f"{name[:-2]}low", f"{name[:-2]}high"
        row |= dict(zip(ends, value, strict=True)) if name.endswith("_ci") else {name: value}
    return row


def p_value(key: str) -> Cell:
    return lambda row: "<0.001" if row[key] < 0.001 else plain(key, ".3f")(row)
