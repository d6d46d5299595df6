"""From a data set as downloaded to a folder that `data.path` can name."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mammojax.errors import UserError, unknown
from mammojax.preparation import cutting, output
from mammojax.preparation.contact_sheet import MAMMOGRAMS
from mammojax.preparation.cutting import Assumed, Cut, Cutting
from mammojax.preparation.placement import warn_of_axes
from mammojax.preparation.settings import AXES, READY_ROIS, CutSettings, choose_settings
from mammojax.preparation.sources.lesions import NOT_SELECTED, Lesion, Listing, Skipped
from mammojax.preparation.sources.positions import check_spacing
from mammojax.preparation.sources.ready import common_depth
from mammojax.preparation.sources.recognise import list_lesions
from mammojax.preparation.summary import Prepared
from mammojax.preparation.workers import EARLY_WORKERS, default_workers, run_tasks
from mammojax.storage import digest
from mammojax.terminal import progress

_SPACING_PATIENCE = 5  # So many lesions without a spacing, before any ROI, end the run.


def prepare_rois(
    source: str | Path,
    out: str | Path | None = None,
    *,
    preset: str | CutSettings = "samala",
    window: str | None = None,
    size: int | None = None,
    exclude_large: bool | None = None,
    background: bool | None = None,
    windowing: bool | None = None,
    kind: str | None = None,
    tables: str | Path | None = None,
    abnormality: str = "mass",
    columns: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    where: Mapping[str, str] | None = None,
    patient_pattern: str | None = None,
    join: str | Path | None = None,
    join_on: Mapping[str, str] | None = None,
    sheet: str | None = None,
    join_sheet: str | None = None,
    axes: str | None = None,
    spacing_mm: float | None = None,
    bits: int | None = None,
    workers: int | None = None,
    dry_run: bool = False,
) -> Prepared:
    """Cuts an ROI around each lesion of whole mammograms, as `python -m mammojax.prepare` does.

    ROIs that `out` already holds are kept. docs/prepare.md and docs/annotations.md say more.

    Args:
        source: A collection's folder, an annotation tool's export, or a table of lesions.
        out: The folder for the ROIs.
        preset: How to cut: `samala`, `tsochatzidis` or `lesion`.
        window: The side of the cut, in place of the preset's: `40mm`, `512px` or `1.5x` the lesion.
        size: The ROI's side in pixels, in place of the preset's.
        exclude_large: Whether to skip lesions that are larger than the window.
        background: Whether to subtract the background.
        windowing: Whether to apply a DICOM file's display window. The default is to.
        kind: The format of `source`, if it is not recognised.
        tables: The annotations, if they lie outside `source`.
        abnormality: For CBIS-DDSM and mini-MIAS: `mass`, `calcification` or `all`.
        columns: Your table's name for a field, as in `{"patient": "study_id"}`.
        labels: What each value of the label means: `benign`, `malignant` or `skip`.
        where: Keeps the rows whose column holds a word, as in `{"category": "Mass"}`.
        patient_pattern: A regular expression whose first group is the patient in an image's path.
        join: A second table, with labels or patients.
        join_on: The columns that must match, as `{in source: in the second table}`.
        sheet, join_sheet: Which sheet to read, if `source` or `join` is a workbook.
        axes: Corrects positions: `mirror-x`, `mirror-y` or `swap`.
        spacing_mm: The pixel spacing of images that state none.
        bits: The bits in use in 16-bit images. The default follows the brightest pixel.
        workers: How many processes. The default is one for each core.
        dry_run: Only count the lesions. It reads no image, writes nothing and needs no `out`.

    Returns:
        An object with the data frames `rois` and `skipped`, as in their CSV files, and `counts`.

    Example:
        >>> prepared = mammojax.prepare_rois(
        ...     "export", "cut", preset="lesion", join="pathology.csv", patient_pattern="^([0-9]+)_"
        ... )
        >>> list(prepared.counts.columns)
        ['benign', 'malignant', 'all']
    """
    source = _absolute(source)
    settings = choose_settings(preset, window, size, exclude_large, background, windowing)
    if kind == "rois":
        if settings != choose_settings("samala", windowing=windowing):
            raise UserError("Ready ROIs get background correction alone. Drop the other settings.")
        settings = replace(READY_ROIS, windowing=settings.windowing)
    _check_options(spacing_mm, bits, workers, axes)
    if out is None and not dry_run:
        raise UserError("Give OUT, the folder for the ROIs, or pass --dry_run.")
    if out is not None and _absolute(out).is_relative_to(source):
        raise UserError(f"{out} is inside SOURCE, which is never written to. Give another OUT.")

    listing = list_lesions(
        *(source, kind, _absolute(tables) if tables else None, abnormality),
        columns=columns,
        labels=labels,
        where=where,
        patient_pattern=patient_pattern,
        join=_find_join(join, source) if join else None,
        join_on=join_on,
        sheet=sheet,
        join_sheet=join_sheet,
    )
    lesions = [row for row in listing.rows if isinstance(row, Lesion)]
    if settings.unit == "x":
        _require_sizes(lesions)
    if out is None or dry_run:
        return _plan(listing)

    bits = bits or (common_depth(lesions, settings.windowing) if kind == "rois" else listing.bits)
    assumed = Assumed(spacing_mm, listing.spacing_mm, bits, axes)
    told = {"assumed_spacing_mm": spacing_mm or listing.spacing_mm, "bits": bits, "axes": axes}
    record = {
        "format": output.FORMAT,
        "method": cutting.METHOD,
        "settings": settings.record(),
        "source": listing.record | told,
        "source_id": digest(str(source), listing.record["kind"], abnormality),
    }
    jobs = _jobs(lesions, out := _absolute(out), settings, assumed)
    workers = min(workers or default_workers(), max(len(jobs), EARLY_WORKERS))
    return _cut_all(listing, jobs, out, record, workers)


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().resolve()


def _find_join(join: str | Path, source: Path) -> Path:
    """The table as typed, or else the one of that name in SOURCE's folder."""
    beside = (source if source.is_dir() else source.parent) / join
    return _absolute(beside if beside.is_file() and not _absolute(join).exists() else join)


def _check_options(
    spacing_mm: float | None, bits: int | None, workers: int | None, axes: str | None
) -> None:
    check_spacing(spacing_mm, "--spacing-mm")
    if bits is not None and not 8 <= bits <= 16:
        raise UserError(f"--bits is {bits}. Give 8 to 16.")
    if workers is not None and workers < 1:
        raise UserError(f"--workers is {workers}. Give 1 or more.")
    if axes not in (None, *AXES):
        raise unknown("--axes", axes, AXES)


def _require_sizes(lesions: list[Lesion]) -> None:
    for lesion in lesions:
        if lesion.box and not (lesion.box.height or lesion.box.width):
            raise UserError(
                f"{lesion.origin} has no size, so no window can be scaled to it. Add a radius, a "
                "box or a mask, leave it out with --where, or use a fixed window such as --preset "
                "samala."
            )


def _found(listing: Listing) -> str:
    names, record = listing.record["tables"], listing.record
    files = ", ".join(names[:3]) + (" and more" if len(names) > 3 else "")
    layout = f" ({record['layout']})" if record.get("layout") else ""
    joined = f", joined with {record['join']}" if "join" in record else ""
    return f"Read as {record['format']}{layout}: {files}{joined}."


def _plan(listing: Listing) -> Prepared:
    """What can be known without opening an image."""
    lesions = [row for row in listing.rows if isinstance(row, Lesion)]
    files = {file for lesion in lesions for file in (lesion.image, *lesion.masks)}
    missing = {file for file in files if not file.is_file()}
    planned, skips = [], []
    for row in listing.rows:
        if isinstance(row, Skipped):
            skips.append(row)
        elif lacking := missing.intersection((row.image, *row.masks)):
            skips.append(cutting.missing_file(row, min(lacking)))
        else:
            planned.append(row)
    tables = output.planned_table(planned), output.skipped_table(skips)
    return Prepared(None, *tables, found=_found(listing), notes=listing.notes)


def _jobs(
    lesions: list[Lesion], out: Path, settings: CutSettings, assumed: Assumed
) -> list[Cutting]:
    targets = defaultdict(list)
    for lesion in lesions:
        targets[lesion.image].append((lesion, out / output.image_name(lesion)))
    step = max(len(targets) / MAMMOGRAMS, 1)
    shown = {int(place * step) for place in range(MAMMOGRAMS)} if settings.window else ()
    return [
        Cutting(of_one_image, settings, assumed, number in shown)
        for number, of_one_image in enumerate(targets.values())
    ]


def _cut_all(
    listing: Listing, jobs: list[Cutting], out: Path, record: dict[str, Any], workers: int
) -> Prepared:
    before = output.check_folder(out, record)
    if before and before.get("method") != cutting.METHOD:
        _refuse_other_pixels(out, jobs, workers)
    output.claim_folder(out, record)

    done, pictures = _run(jobs, workers)
    outcomes = [done[row.roi] if isinstance(row, Lesion) else row for row in listing.rows]
    cuts = [outcome for outcome in outcomes if isinstance(outcome, Cut)]
    skips = [outcome for outcome in outcomes if isinstance(outcome, Skipped)]
    warning = warn_of_axes(skips, len(cuts))
    if not cuts:
        if not (out / output.MANIFEST).exists():  # Else the tables of the last run stay a pair.
            output.write_skipped(out, skips)
        raise _nothing_made(skips, warning)
    skipped = output.write_skipped(out, skips)
    output.write_sheets(out, cuts, pictures, len(jobs), workers)
    counts = {"rois": len(cuts), "skipped": dict(Counter(skip.reason for skip in skips))}
    rois = output.write_rois(out, cuts, record | counts)
    notes = [*listing.notes, *([f"WARNING: {warning}"] if warning else [])]
    return Prepared(out, rois, skipped, sum(cut.reused for cut in cuts), _found(listing), notes)


def _refuse_other_pixels(out: Path, jobs: list[Cutting], workers: int) -> None:
    """A folder of another release goes on only if this one cuts the same pixels."""
    jobs = [job for job in jobs if any(target.exists() for _, target in job.targets)]
    with (
        progress("Comparing with the ROIs of an earlier release", len(jobs)) as advance,
        closing(run_tasks(cutting.changed_rois, jobs, workers)) as results,
    ):
        for _, changed in results:
            if changed:
                raise UserError(
                    f"{out} was prepared by another release of mammojax, and this one cuts other "
                    f"pixels for {changed[0]}: CHANGELOG.md lists what is read differently. The "
                    "folder is unchanged, and still trains. Give a new folder as OUT."
                )
            advance(1)


def _run(
    jobs: list[Cutting], workers: int
) -> tuple[dict[str, Cut | Skipped], dict[Path, np.ndarray]]:
    """Each lesion's outcome by its name, and the pictures of the mammograms that are shown."""
    done: dict[str, Cut | Skipped] = {}
    pictures = {}
    with (
        progress("Cutting ROIs", len(jobs)) as advance,
        closing(run_tasks(cutting.cut_rois, jobs, workers)) as results,
    ):
        any_cut, unspaced = False, []
        for job, result in results:
            if result and result.picture is not None:
                pictures[job.targets[0][0].image] = result.picture
            for outcome in result.outcomes if result else _crashed(job):
                done[outcome.lesion.roi] = outcome
                if isinstance(outcome, Cut):
                    any_cut = True
                elif outcome.reason == cutting.NO_SPACING:
                    unspaced.append(outcome)
            if len(unspaced) >= _SPACING_PATIENCE and not any_cut:
                raise _nothing_made(unspaced)
            advance(1)
    return done, pictures


def _crashed(job: Cutting) -> list[Skipped]:
    advice = "ended the process that read it: it is damaged, or memory ran out. Replace it."
    lesions = (lesion for lesion, _ in job.targets)
    return [Skipped(each, cutting.UNREADABLE, f"{each.image} {advice}") for each in lesions]


def _nothing_made(skips: list[Skipped], warning: str | None = None) -> UserError:
    faults = [skip for skip in skips if skip.reason != NOT_SELECTED] or skips
    reason = Counter(skip.reason for skip in faults).most_common(1)[0][0]
    first = next(skip for skip in faults if skip.reason == reason)
    return UserError(
        f"No row gave an ROI. The commonest reason is '{reason}', as in {first.lesion.origin}. "
        f"{first.detail} {warning or ''}".strip()
    )
