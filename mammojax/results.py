"""The tables of a workdir. They are all that statistics and figures read."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mammojax.config.trials import default_settings
from mammojax.data.written import read_written_table
from mammojax.errors import UserError
from mammojax.storage import write_json

FORMAT = 3
_CHECKSUMS = "checksums.json"  # of the tables; format 1 has none
_NUMBERS = {
    "data": ("label", "group"),
    "predictions": ("seed", "label", "score"),
    "history": ("seed", "epoch", "loss", "train_auc", "val_auc"),
    "rmsd": ("seed", "rmsd", "relative"),
    "replicas": ("seed", "epochs", "best_epoch", "steps", "train_auc", "train_rois"),
    "inner": ("seed", "auc"),
    "inner_scores": ("seed", "label", "score"),
    "training_scores": ("seed", "label", "score", "learnt_epoch"),
}
_TEXT = {
    "data": ("roi", "patient", "held_out_in"),
    "predictions": ("trial", "fold", "roi", "patient"),
    "history": ("trial", "fold"),
    "rmsd": ("trial", "fold", "stage"),
    "replicas": ("trial", "fold", "stop_reason"),
    "inner": ("trial", "fold", "inner"),
    "inner_scores": ("trial", "fold", "roi"),
    "training_scores": ("trial", "fold", "roi"),
}
# Two come with `select.folds`, and the last with `split.kind=halves`.
_OPTIONAL = ("inner", "inner_scores", "training_scores")


@dataclass(frozen=True)
class Results:
    """`config.json`, and one frame for each CSV file of a workdir. `fold` is always text."""

    config: dict[str, Any]
    data: pd.DataFrame
    predictions: pd.DataFrame
    history: pd.DataFrame
    rmsd: pd.DataFrame
    replicas: pd.DataFrame
    inner: pd.DataFrame | None = None
    inner_scores: pd.DataFrame | None = None
    training_scores: pd.DataFrame | None = None

    @property
    def synthetic(self) -> bool:
        return bool(self.config["data"]["synthetic"])


def load_results(workdir: str | Path) -> Results:
    """Reads a run's tables.

    Args:
        workdir: A finished run.

    Returns:
        An object with the dictionary `config`, and the data frames `data`, `predictions`,
        `history`, `rmsd` and `replicas`. docs/studies.md lists their columns. `fold` is text.

    Example:
        >>> predictions = mammojax.load_results("runs/mine").predictions
        >>> list(predictions.columns)
        ['trial', 'fold', 'seed', 'roi', 'patient', 'label', 'score']
    """
    workdir = Path(workdir).expanduser()
    tables = [t for t in _TEXT if t not in _OPTIONAL or (workdir / f"{t}.csv").exists()]
    config = stored_config(workdir)
    for table in tables:
        _require(workdir / f"{table}.csv")
    _check_checksums(workdir)
    results = Results(config, **{name: _read(workdir, name) for name in tables})
    _check_predictions(results, workdir / "predictions.csv")
    return results


def stored_config(workdir: Path) -> dict[str, Any]:
    return read_run_config(_require(workdir / "config.json"))


def seal_tables(workdir: Path) -> None:
    """Records what the tables hold now, so that any later change to them is noticed."""
    files = (workdir / f"{table}.csv" for table in _TEXT)
    write_json(workdir / _CHECKSUMS, {f.name: _checksum(f) for f in files if f.exists()})


def _require(path: Path) -> Path:
    if not path.is_file():
        raise UserError(
            f"{path.parent} has no {path.name}. Give the workdir of a run, or finish the run: "
            "`python -m mammojax.run` writes the tables when it ends."
        )
    return path


def _checksum(path: Path) -> str:
    # A copy through git or FTP may have changed the line ends, and nothing else.
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def _check_checksums(workdir: Path) -> None:
    if not (path := workdir / _CHECKSUMS).exists():
        return
    try:
        written = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise _damaged(path, "it is not as it was written") from error
    for file in (workdir / f"{table}.csv" for table in _TEXT):
        if file.name in written and _checksum(_require(file)) != written[file.name]:
            raise _damaged(file, "it is not as it was written")


def _check_predictions(results: Results, path: Path) -> None:
    predictions = results.predictions
    if not predictions["roi"].isin(results.data["roi"]).all():
        raise _damaged(path, "it has ROIs that data.csv lacks")
    scored = predictions.groupby(["trial", "fold", "seed"])["score"].count()
    if scored.sum() < len(predictions):
        raise _damaged(path, "a replica lacks scores")
    # Without checksums, a file that was cut after a row shows only against the other tables.
    finished = results.replicas.query("stop_reason != 'diverged'")[["trial", "fold", "seed"]]
    sizes = results.data["held_out_in"].value_counts()
    one_split = len({trial["split"] for trial in results.config["trials"]}) == 1
    counts = scored.index.get_level_values("fold").map(sizes)
    uneven = (scored.groupby(["trial", "fold"]).nunique() > 1).any()
    same_folds = results.training_scores is None  # halves differ in size from seed to seed
    if not pd.MultiIndex.from_frame(finished).isin(scored.index).all() or (
        same_folds and (uneven or (one_split and (counts != scored).any()))
    ):
        raise _damaged(path, "a replica lacks scores")


def read_run_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_text(encoding="utf-8"))
        version = int(config["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged or not a run's config. Restore it.") from error
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, from a later release. Upgrade mammojax.")
    defaults = default_settings()
    for trial in config.get("trials", ()):  # a key that is newer than the run had its default
        trial["settings"] = defaults | trial["settings"]
    return config


def _read(workdir: Path, name: str) -> pd.DataFrame:
    path, numbers = workdir / f"{name}.csv", _NUMBERS[name]
    try:
        header = pd.read_csv(path, nrows=0).columns
        if missing := [column for column in (*_TEXT[name], *numbers) if column not in header]:
            raise ValueError(f"it lacks the column {missing[0]}")
        # Whatever else the manifest held is text, as it was typed.
        text = header.difference(numbers) if name == "data" else _TEXT[name]
        frame = read_written_table(path, list(text))
        return frame.assign(**{column: pd.to_numeric(frame[column]) for column in numbers})
    except ValueError as error:
        raise _damaged(path, str(error)) from error


def _damaged(path: Path, reason: str) -> UserError:
    return UserError(
        f"{path} is damaged: {reason}. Repeat the run's command, which rebuilds the tables."
    )
