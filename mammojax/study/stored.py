"""What a workdir holds of its finished replicas: their records, weights and training ROIs."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mammojax.config.settings import Settings
from mammojax.data.seen import Seen
from mammojax.errors import UserError, unknown
from mammojax.models.stages import Weights
from mammojax.results import Results
from mammojax.storage import digest, write_json
from mammojax.study.checkpoints import checkpoint_path, restore_weights
from mammojax.study.provenance import stored_seen
from mammojax.training.job import replica_key

Record = dict[str, Any]


@dataclass(frozen=True, eq=False)
class StoredTrial:
    """Some replicas of one trial."""

    entry: dict[str, Any]  # in config.json
    frozen_checkpoint: Path | None
    checkpoints: dict[tuple[str, int], Path]  # by fold and seed
    seen: Seen  # by any of them, or by an earlier run that they started from

    @property
    def settings(self) -> Settings:
        return Settings.from_keys(self.entry["settings"])

    def frozen(self) -> Weights:
        return restore_weights(self.frozen_checkpoint) if self.frozen_checkpoint else {}


def record_path(workdir: Path, key: str) -> Path:
    return workdir / "records" / f"{key}.json"


def read_record(workdir: Path, key: str) -> Record | None:
    """None for a replica that is not finished, or whose record is not as it was written."""
    try:
        record = json.loads(record_path(workdir, key).read_text(encoding="utf-8"))
        checksum = record.pop("checksum") if record["format"] > 1 else None
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None
    return record if checksum in (None, digest(record)) else None


def write_record(workdir: Path, key: str, record: Record) -> None:
    write_json(record_path(workdir, key), record | {"checksum": digest(record)})


def stored_trial(
    workdir: Path,
    results: Results,
    trial: str | None,
    fold: str | int | None = None,
    seed: int | None = None,
    among: Collection[str] | None = None,
) -> StoredTrial:
    """All of a trial's replicas, or those of one fold or seed. Only a study needs `trial`.

    `among` has the folds that count, if not all do.
    """
    entry = trial_entry(results.config, workdir, trial)
    scored = results.predictions[results.predictions["trial"] == entry["name"]]
    scored = scored if among is None else scored[scored["fold"].isin(among)]
    for column, wanted in (("fold", fold), ("seed", seed)):
        values = scored[column].astype(str)
        if wanted is not None and str(wanted) not in set(values):
            raise unknown(column, wanted, values.unique())
        scored = scored if wanted is None else scored[values == str(wanted)]

    checkpoints, seen = {}, np.zeros(len(results.data), bool)
    for (name, number), held_out in scored.groupby(["fold", "seed"])["roi"]:
        key = replica_key(entry["key"], name, int(number))
        checkpoints[name, int(number)] = checkpoint_path(workdir, key)
        used = ~results.data["roi"].isin(held_out).to_numpy()
        used[(read_record(workdir, key) or {}).get("unused", [])] = False
        seen |= used
    if not checkpoints or not all(path.exists() for path in checkpoints.values()):
        raise UserError(
            f"{workdir} has no weights for {entry['name']!r}. Unless its replicas diverged, repeat "
            "its run with --config.checkpoint.keep=all."
        )
    shared = entry["frozen_checkpoint"]
    return StoredTrial(
        entry,
        checkpoint_path(workdir, shared) if shared else None,
        checkpoints,
        stored_seen(workdir, results, entry["weights"], seen),
    )


def trial_entry(run: dict[str, Any], workdir: Path, trial: str | None) -> dict[str, Any]:
    entries = {entry["name"]: entry for entry in run["trials"]}
    if trial is None and len(entries) > 1:
        raise UserError(f"{workdir} holds several trials. Name one trial: {', '.join(entries)}.")
    if trial is not None and trial not in entries:
        raise unknown("trial", trial, entries)
    return entries[trial or next(iter(entries))]
