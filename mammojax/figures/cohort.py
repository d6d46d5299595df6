"""Who was studied: the flow of cases, and the cohort's characteristics."""

from typing import Any

import numpy as np
import pandas as pd

from mammojax.analysis.disclosure import FEWEST_PATIENTS
from mammojax.analysis.flow import CaseCount
from mammojax.analysis.study import Study
from mammojax.data.census import describe_copies
from mammojax.figures import style
from mammojax.figures.style import Plot
from mammojax.figures.table import Cell, Table, plain

COUNTS = {name: plain(name.lower(), ",.0f") for name in ("Patients", "ROIs", "Malignant")}
STAND_INS = (
    f"Values that fewer than {FEWEST_PATIENTS} patients share are merged. A letter stands for text "
    "that could be a date or a path, and report_key.csv has that text."
)


def counts(rois: pd.DataFrame) -> dict[str, int]:
    malignant = int(rois["label"].sum())
    return {"patients": rois["patient"].nunique(), "rois": len(rois), "malignant": malignant}


def cases(study: Study) -> Table:
    rows: list[dict[str, Any]] = []
    for title, rois, patients, malignant, left_out in study.flow:
        rows += [{"step": f"Left out: {why}", "rois": count} for why, count in left_out.items()]
        step = title[0].upper() + title[1:]
        rows.append({"step": step, "patients": patients, "rois": rois, "malignant": malignant})
    values = pd.DataFrame(rows, columns=["step", "patients", "rois", "malignant"])
    data = study.results.data
    both = np.sum(data.groupby("patient")["label"].nunique() > 1)
    note = f"Patients with both a benign and a malignant ROI: {both:,}."
    if joined := data["patient"].nunique() - data["group"].nunique():
        note += f" Patients joined to another by a copy of a picture or by their id: {joined:,}."
    note = f"{note} {describe_copies(data)}".strip()
    return Table("Flow of cases", note, values, {"Step": plain("step"), **COUNTS})


def flow(study: Study) -> Plot | None:
    """The usual diagram, if any case was left out on the way."""
    first, *later = stages = study.flow
    if not later:
        return None
    gaps = [0.35 + 0.14 * len(stage.left_out) for stage in later]  # inches, as is y
    heights = np.cumsum([0.25, *(gap + 0.4 for gap in gaps)])
    figure, ((axes,),) = style.grid(1, 1, heights[-1] + 0.25)
    axes.set(xlim=(0, 1), ylim=(heights[-1] + 0.25, 0))
    axes.set_axis_off()
    box = {"boxstyle": "square,pad=0.6", "facecolor": "white", "linewidth": 0.7}
    arrow = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0}
    for stage, y in zip(stages, heights, strict=True):
        axes.text(0.24, y, _described(stage), ha="center", va="center", bbox=box)
    for stage, above, y in zip(later, heights, heights[1:], strict=False):
        axes.annotate("", (0.24, y - 0.21), (0.24, above), arrowprops=arrow, zorder=1)
        if reasons := [f"{count:,} {why}" for why, count in stage.left_out.items()]:
            middle = (above + y) / 2
            axes.annotate("", (0.45, middle), (0.24, middle), arrowprops=arrow)
            axes.text(
                0.465, middle, "\n".join(["Left out:", *reasons]), va="center", bbox=box, size=7
            )
    return Plot("Flow of cases", f"From the {first.title} to those that were analysed.", figure)


def _described(stage: CaseCount) -> str:
    text = f"{stage.rois:,} {stage.title}\n"
    if stage.patients is None:
        return text + "one for each lesion and view"
    return text + f"{stage.patients:,} patients; {stage.malignant:,} ROIs malignant"


def cohort(study: Study) -> Table:
    """By class, and beside the patients who were only trained on if there are any."""
    data = study.results.data
    analysed = data.index.isin(study.held_out.index) | study.held_out.empty
    parts = {"Analysed": analysed}
    parts |= {
        "Benign": analysed & (data["label"] == 0),
        "Malignant": analysed & (data["label"] == 1),
    }
    if not analysed.all():
        parts["Test split, not used" if study.spares_test_split else "Training only"] = ~analysed
    return _characteristics(study, "The cohort", parts)


def cohort_by_site(study: Study) -> Table | None:
    if not (sites := study.sites):
        return None
    return _characteristics(study, f"The cohort by {sites.title}", sites.members, sites.column)


def _characteristics(study: Study, title: str, parts: dict[str, Any], but: str = "") -> Table:
    data = study.results.data
    totals = {name: counts(data[rows]) for name, rows in parts.items()}
    rows = [
        {"characteristic": name, "value": ""}
        | {f"n {p}": n[name.lower()] for p, n in totals.items()}
        for name in COUNTS
    ]
    for column, (name, levels, _) in study.subgroups.items():
        if column != but:
            found = pd.DataFrame(
                {f"n {p}": levels[r].value_counts(sort=False) for p, r in parts.items()}
            )
            rows += (
                found.rename_axis("value")
                .reset_index()
                .assign(characteristic=name)
                .to_dict("records")
            )

    def cell(part: str) -> Cell:
        def write(row: dict[str, Any]) -> str:
            count, total = row[f"n {part}"], row["characteristic"] in ("Patients", "ROIs")
            return (
                f"{count:,}" if total else f"{count:,} ({count / max(totals[part]['rois'], 1):.0%})"
            )

        return write

    columns = {"Characteristic": plain("characteristic"), "Value": plain("value")}
    columns |= {f"{part} " if part in columns else part: cell(part) for part in parts}
    note = f"Counts are of ROIs, but for the first row. {STAND_INS}"
    return Table(title, note, pd.DataFrame(rows), columns, text_columns=2, grouped=True)


def data_counts(study: Study) -> Table:
    data = study.results.data
    parts = {fold: f"Held out in fold {name}" for fold, name in study.fold_names.items()}
    parts[""] = "Test split, not used" if study.spares_test_split else "Training only"
    by_fold = dict(list(data.groupby("held_out_in")))
    rows = [{"part": part, **counts(by_fold[f])} for f, part in parts.items() if f in by_fold]
    values = pd.DataFrame([*rows, {"part": "All", **counts(data)}])
    values["benign"] = values["rois"] - values["malignant"]
    columns = {"Part": plain("part"), **COUNTS, "Benign": plain("benign", ",")}
    note = "No patient is in two parts."
    if study.memorisation:
        note += " Each seed draws its own halves; these are the first's."
    if len({trial.spec["split"] for trial in study.all_trials}) > 1:
        note += " Trials differ in their split; these are one trial's folds."
    return Table("Patients and ROIs by fold", note, values, columns)
