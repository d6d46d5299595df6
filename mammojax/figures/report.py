"""Writes a study's summary, tables, figures and page, for a run and for a validation alike."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from mammojax.analysis.audit import audit_labels
from mammojax.analysis.calibration import are_probabilities
from mammojax.analysis.memorisation import COLUMNS, memorisation_table
from mammojax.analysis.options import Metric, stored_options
from mammojax.analysis.study import Study
from mammojax.analysis.trials import differing_keys
from mammojax.analysis.validation import Validation
from mammojax.data.written import write_table
from mammojax.errors import UserError
from mammojax.figures import (
    checklist,
    clinical_tables,
    cohort,
    curves,
    headline,
    learning,
    memorisation,
    methods,
    paper_tables,
    performance,
    published,
    style,
    sweeps,
    tables,
    weight_change,
)
from mammojax.figures.events import write_events
from mammojax.figures.pages import embedded, write_page
from mammojax.figures.style import Plot
from mammojax.figures.table import Table
from mammojax.results import Results, load_results
from mammojax.storage import write_json
from mammojax.terminal import say

OwnFigures = Mapping[str, Callable[[Results], Figure]]

# In the page's order. A function's name is its file's, and it returns None if it does not apply.
FIGURES = (
    memorisation.memorisation_by_depth,
    memorisation.memorisation_by_subgroup,
    memorisation.learning_times,
    sweeps.freeze_depth,
    sweeps.generalisation_gap,
    sweeps.transfer,
    sweeps.training_size,
    performance.auc,
    cohort.flow,
    curves.roc,
    curves.readers,
    curves.sites,
    curves.calibration,
    curves.decision_curve,
    sweeps.learning_rate,
    learning.learning_label_noise,
    learning.learning_pixel_shuffle,
    learning.learning_curves,
    weight_change.rmsd_stages,
    weight_change.rmsd_freeze_depth,
    weight_change.rmsd_corruption,
)
# By the page's section.
TABLES: dict[str, tuple[Callable[[Study], Table | None], ...]] = {
    "result": (
        tables.results,
        memorisation.membership,
        tables.selection,
        clinical_tables.adaptation,
        clinical_tables.readers,
        clinical_tables.shortcuts,
    ),
    "paper": (
        paper_tables.claims,
        paper_tables.samala_auc,
        paper_tables.tsochatzidis_table1,
        paper_tables.tsochatzidis_table2,
        paper_tables.tsochatzidis_table3,
    ),
    "details": (
        clinical_tables.operating_point,
        clinical_tables.biopsies,
        clinical_tables.reader_points,
        clinical_tables.calibration,
        clinical_tables.net_benefit,
        tables.comparisons,
        tables.pooled_views,
        tables.subgroups,
        memorisation.memorisation_subgroups,
        tables.training,
        tables.rmsd,
    ),
    "cases": (cohort.cases, cohort.cohort, cohort.cohort_by_site, cohort.data_counts),
    "checklist": (checklist.checklist,),
}
# A validation trains nothing, and has one fold.
_ABOUT_TRAINING = {
    *(make for make in FIGURES if make.__module__ not in (curves.__name__, cohort.__name__)),
    *(clinical_tables.adaptation, tables.training, tables.rmsd, cohort.data_counts),
}
_AUDIT_COLUMNS = ("roi", "patient", "label", "fold", "score", "doubt")


def write_report(
    workdir: str | Path,
    metrics: Mapping[str, Metric] | None = None,
    figures: OwnFigures | None = None,
    readers: Sequence[str] | None = None,
    threshold: float | None = None,
    sensitivity: float | None = None,
    show: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Writes a run's report, tables and figures again, as `python -m mammojax.report` does.

    Figures and tables that no longer apply are removed. Other files stay.

    Args:
        workdir: A finished run.
        metrics: Your own, by name. Each takes one replica's `labels` `[roi]` of 0 and 1 and its
            `scores` `[roi]`, and returns a number. The mean over replicas joins the results.
        figures: Your own, by file name. Each takes what `load_results` gives, and returns a
            matplotlib figure.
        readers: Manifest columns of radiologists' ratings, to compare with.
        threshold: Your own score from which a mass is called malignant.
        sensitivity: What the threshold otherwise aims for.
        show: Columns whose values the report prints even if they could be dates or paths.

    Returns:
        The content of `summary.json`.

    Example:
        >>> def gap(labels, scores):
        ...     return scores[labels == 1].mean() - scores[labels == 0].mean()
        >>> summary = mammojax.write_report("runs/mine", metrics={"Gap": gap})
        >>> list(summary["trials"][0]["metrics"])
        ['Gap']
    """
    workdir = Path(workdir).expanduser()
    results = load_results(workdir)
    options = stored_options(results).updated(
        metrics=metrics, readers=readers, threshold=threshold, sensitivity=sensitivity, show=show
    )
    study = Study(results, options)
    write_study(study, workdir, figures or {})
    write_events(study, workdir / "tensorboard")
    return study.summary


def check_figure_names(figures: OwnFigures) -> None:
    taken = {make.__name__ for make in FIGURES}
    for name in figures:
        if name.lower() in taken or not re.fullmatch(r"\w[\w -]*", name):
            raise UserError(
                f"A figure cannot be named {name!r}. Use letters, digits, spaces, _ and -, and "
                "none of the report's own names."
            )


def write_study(study: Study, folder: Path, own_figures: OwnFigures) -> None:
    """All that the report of a run and of a validation share."""
    check_figure_names(own_figures)
    stand_ins = pd.DataFrame(study.stand_ins(), columns=["where", "shown_as", "text"])
    write_json(folder / "summary.json", study.summary)
    _write_rankings(study, folder)
    write_table(stand_ins, folder / "report_key.csv")
    runs = [] if isinstance(study, Validation) else study.all_trials
    write_page(
        folder / "report.html",
        config=study.results.config,
        synthetic=study.results.synthetic,
        headline=headline.headline(study),
        cautions=headline.cautions(study),
        tables={
            part: _write_tables(study, makers, folder / "tables") for part, makers in TABLES.items()
        },
        figures=_write_figures(study, own_figures, folder / "figures"),
        citation=published.CITATIONS.get(study.paper),
        their_data=published.THEIR_DATA.get(study.paper),
        our_data=methods.our_data(study),
        methods=methods.methods(study),
        settings={trial.label: trial.stated_settings for trial in runs},
        varied=differing_keys([trial.settings for trial in runs]),
    )


def _write_rankings(study: Study, folder: Path) -> None:
    """The tables with a row for each ROI."""
    data, audit = study.results.data, folder / "label_audit.csv"
    _keep_if_edited(audit, _AUDIT_COLUMNS)
    if study.lead and are_probabilities(study.lead.folds):
        write_table(audit_labels(data, study.lead), audit)
    else:
        audit.unlink(missing_ok=True)
    if study.memorisation:
        _keep_if_edited(path := folder / "memorisation.csv", COLUMNS)
        write_table(memorisation_table(data, study.memorisation), path)


def _keep_if_edited(path: Path, columns: Sequence[str]) -> None:
    """Users go through these tables and add their notes, so one with other columns is kept."""
    header = f"{','.join(columns)}\n".encode()
    if path.exists() and not path.read_bytes().replace(b'"', b"").startswith(header):
        names = (path.with_stem(f"{path.stem}_edited_{number}") for number in count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        say(f"{path} was edited, so it is kept as {kept.name}.")


def _made(make: Callable[[Study], Any], study: Study) -> Any:
    return None if isinstance(study, Validation) and make in _ABOUT_TRAINING else make(study)


def _write_tables(study: Study, makers: Sequence[Callable], folder: Path) -> dict[str, Table]:
    written = {}
    for make in makers:
        stem = folder / make.__name__
        if table := _made(make, study):
            table = table.renamed("Trial", "Model") if isinstance(study, Validation) else table
            table.save(stem, study.results.synthetic)
            written[stem.name] = table
        else:
            _remove(stem, ".csv", ".tex")
    return written


def _write_figures(study: Study, own: OwnFigures, folder: Path) -> list[dict[str, Any]]:
    written = []
    with style.journal_style():
        for make in FIGURES:
            if plot := _made(make, study):
                written.append(_saved(plot, folder / make.__name__, study))
            else:
                _remove(folder / make.__name__, ".png", ".pdf")
        for name, draw in own.items():
            if not isinstance(figure := draw(study.results), Figure):
                raise UserError(f"The function for {name!r} must return a matplotlib Figure.")
            written.append(_saved(Plot(name, "", figure), folder / name, study))
    return written


def _saved(plot: Plot, stem: Path, study: Study) -> dict[str, Any]:
    style.save(plot.figure, stem, study.results.synthetic)
    return {
        "name": stem.name,
        "title": plot.title,
        "caption": plot.caption,
        "share": plot.figure.get_figwidth() / style.PAGE_WIDTH,
        "image": embedded(stem.with_suffix(".png").read_bytes()),
    }


def _remove(stem: Path, *suffixes: str) -> None:
    for suffix in suffixes:
        stem.with_suffix(suffix).unlink(missing_ok=True)
