"""One record per finished replica, and the tables that are rebuilt from the records."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mammojax.analysis.selection import members_by_fold
from mammojax.auc import auc
from mammojax.config.trials import ENSEMBLE
from mammojax.data.census import census
from mammojax.data.written import write_table
from mammojax.models.stages import Weights
from mammojax.results import FORMAT, seal_tables
from mammojax.study.stored import Record, read_record
from mammojax.study.workdir import inner_replicas_of, replicas_of
from mammojax.training.job import Job, Replica
from mammojax.training.loop import Outcome
from mammojax.training.rmsd import weight_change
from mammojax.training.stopping import Epoch

Finished = list[tuple[dict[str, Any], Record]]  # each with its trial, fold and seed
_COLUMNS = {
    "predictions": ("roi", "patient", "label", "score"),
    "history": ("epoch", *Epoch._fields),
    "rmsd": ("stage", "rmsd", "relative"),
}


def make_record(replica: Replica, outcome: Outcome, frozen: Weights) -> Record:
    """`replica` has single values, and the other entries have columns."""
    table, model = replica.job.rois.table, replica.job.model
    flipped = replica.labels != table["label"].to_numpy()
    record: Record = {
        "format": FORMAT,
        "replica": {
            "stop_reason": outcome.stop_reason,
            "epochs": len(outcome.history),
            "best_epoch": outcome.best_epoch,
            "steps": outcome.best_epoch * replica.steps_per_epoch,
            "train_auc": None if outcome.stop_reason == "diverged" else _finite(outcome.train_auc),
            "train_rois": len(replica.fold.train),
            "validation_rois": len(replica.validation),
            "flipped_labels": int(flipped[replica.fold.train].sum()),
        },
        "history": _columns("history", [(n, *e) for n, e in enumerate(outcome.history, 1)]),
    }
    if outcome.penalty:
        record["replica"]["penalty"] = outcome.penalty
    if outcome.stop_reason == "diverged":
        return record
    if replica.inner:
        labels = replica.labels[replica.fold.test]  # as corrupted: the outer fold knows no others
        scored = table.iloc[replica.fold.test][["roi"]].assign(label=labels, score=outcome.scores)
        area = _finite(float(auc(labels, outcome.scores)))
        return record | {"auc": area, "inner_scores": scored.to_dict("list")}
    used = np.concatenate([replica.fold.train, replica.validation, replica.fold.test])
    if len(used) < len(table):
        record["unused"] = np.setdiff1d(np.arange(len(table)), used).tolist()  # rows of data.csv
    start, end = frozen | replica.starting_weights(), frozen | outcome.weights
    changes = [
        (stage.name, *weight_change(start, end, model.outline.kernels, stage.name))
        if stage.name in model.training_stages
        else (stage.name, 0.0, 0.0)
        for stage in model.stages
    ]
    left_out, trained_on = np.split(outcome.scores, [len(replica.fold.test)])
    held_out = table.iloc[replica.fold.test][["roi", "patient", "label"]].assign(score=left_out)
    if replica.studies_memorisation:
        record["training_scores"] = _training_scores(replica, outcome, trained_on)
    return record | {"predictions": held_out.to_dict("list"), "rmsd": _columns("rmsd", changes)}


def _training_scores(replica: Replica, outcome: Outcome, scores: np.ndarray) -> dict[str, Any]:
    """The labels are as trained on. An ROI that the last epoch still miscalled was never learnt."""
    rows, epochs = replica.fold.train, len(outcome.history)
    last_wrong = np.zeros(len(rows)) if outcome.last_wrong is None else outcome.last_wrong[rows]
    return {
        "roi": replica.job.rois.table["roi"].iloc[rows].tolist(),
        "label": replica.labels[rows].tolist(),
        "score": scores.tolist(),
        "learnt_epoch": [last + 1 if last < epochs else None for last in last_wrong.tolist()],
    }


def write_tables(workdir: Path, run: dict[str, Any], job: Job) -> None:
    """Rewrites the CSV files from every record of the run. `job` is any, for its ROIs and folds."""
    finished = [
        ({"trial": trial["name"], "fold": fold, "seed": seed}, record)
        for trial, fold, seed, key in replicas_of(run)
        if (record := read_record(workdir, key))
    ]
    replicas = [name | record["replica"] for name, record in finished]
    write_table(pd.DataFrame(replicas), workdir / "replicas.csv")
    members = _write_inner_tables(workdir, run)
    for table, columns in _COLUMNS.items():
        rows = _joined(finished, table, columns)
        if table == "predictions" and run["ensemble"]:
            rows = pd.concat([rows, _averaged(rows, members)])
        write_table(rows, workdir / f"{table}.csv")
    _write_training_scores(workdir, finished, members)
    held_out = ((fold.name, fold.test) for fold, _ in job.folds)
    write_table(census(job.rois, held_out), workdir / "data.csv")
    seal_tables(workdir)


def _joined(finished: Finished, table: str, columns: Sequence[str]) -> pd.DataFrame:
    """One of the records' tables, with each row's replica in front."""
    cells: dict[str, list[Any]] = {name: [] for name in ("trial", "fold", "seed", *columns)}
    for replica, record in finished:
        own = record.get(table) or {name: [] for name in columns}
        for name, values in cells.items():
            values += [replica[name]] * len(own[columns[0]]) if name in replica else own[name]
    return pd.DataFrame(cells)


def _write_training_scores(
    workdir: Path, finished: Finished, members: dict[str, list[str]]
) -> None:
    rows = _joined(finished, "training_scores", ("roi", "label", "score", "learnt_epoch"))
    if rows.empty:
        return
    rows = rows.astype({"learnt_epoch": "Int32"})
    if members:
        rows = pd.concat([rows, _averaged(rows.drop(columns="learnt_epoch"), members)])
    write_table(rows, workdir / "training_scores.csv")


def _write_inner_tables(workdir: Path, run: dict[str, Any]) -> dict[str, list[str]]:
    """Each inner replica's AUC, and its scores, which records of format 1 lack.

    Returns the ensemble's members in each fold, which these may have chosen.
    """
    finished = [
        ({"trial": trial["name"], "fold": fold, "seed": seed}, part, record)
        for trial, fold, seed, part, key in inner_replicas_of(run)
        if (record := read_record(workdir, key))
    ]
    if aucs := [name | {"inner": part, "auc": r.get("auc")} for name, part, r in finished]:
        write_table(pd.DataFrame(aucs), workdir / "inner.csv")
    scores = [
        name | record["inner_scores"] for name, _, record in finished if "inner_scores" in record
    ]
    rows = pd.concat(map(pd.DataFrame, scores)) if scores else None
    members = members_by_fold(run, rows)
    if rows is not None:
        rows = pd.concat([rows, _averaged(rows, members)]) if members else rows
        write_table(rows, workdir / "inner_scores.csv")
    return members


def _averaged(predictions: pd.DataFrame, members: dict[str, list[str]]) -> pd.DataFrame:
    """The ensemble's rows, for each fold and seed that all its members there have finished."""
    parts = [predictions[:0]]
    for fold, names in members.items():
        own = predictions[(predictions["fold"] == fold) & predictions["trial"].isin(names)]
        scores = own.groupby(list(own.columns.drop(["trial", "score"])), sort=False)["score"]
        parts.append(scores.mean()[scores.size() == len(names)].reset_index())
    return pd.concat(parts).assign(trial=ENSEMBLE)


def _columns(table: str, rows: list[tuple[Any, ...]]) -> dict[str, list[Any]]:
    return {name: [_finite(row[i]) for row in rows] for i, name in enumerate(_COLUMNS[table])}


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
