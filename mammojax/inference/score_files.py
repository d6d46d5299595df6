"""The files around `predict`: the table that it may write again, and a hospital's calibration."""

import json
import os
from pathlib import Path

import pandas as pd

from mammojax.analysis.calibration import Recalibration
from mammojax.analysis.decisions import Rule
from mammojax.data.written import read_written_table
from mammojax.errors import UserError

_COMPUTED = (
    *("roi", "score", "trained_on", "known_by", "unusual"),
    *("call", "recalibrated", "refitted", "saliency"),
)
_COPIED = ("patient", "label")  # From the manifest, or typed in by the user.


def refuse_unwritable(path: Path) -> None:
    """Finds before the work what would stop a file or folder from being written at `path`."""
    existing = next(each for each in (path, *path.absolute().parents) if each.exists())
    folder = existing.parent if existing == path and path.is_file() else existing
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise UserError(
            f"{path} cannot be written, as {folder} is no writable folder. Give another."
        )


def refuse_overwriting(out: Path, manifest: pd.DataFrame | None = None) -> None:
    """Only an earlier table of scores is written again, and only if the user has added nothing.

    Patients and labels are the user's own where the `manifest` that is scored now lacks them.
    """
    refuse_unwritable(out)
    if not out.exists():
        return
    if not out.is_file() or not out.read_bytes().startswith(",".join(_COMPUTED[:3]).encode()):
        raise UserError(f"{out} exists, and is not an earlier file of scores. Pass another --out.")
    earlier = read_written_table(out, _COMPUTED + _COPIED)
    added = [name for name in earlier if name not in _COMPUTED + _COPIED]
    given = pd.DataFrame(manifest).reindex(columns=["roi", *_COPIED], fill_value="")
    for name in earlier.columns.intersection(_COPIED):
        if earlier["roi"][earlier[name] != ""].isin(given["roi"][given[name] == ""]).any():
            added.append(name)
    if added:
        raise UserError(
            f"{out} has a column {added[0]!r} whose cells would be lost if it were written again. "
            "Pass another --out."
        )


def refitted_calibration(folder: Path, rule: Rule, trial: str | None) -> Recalibration:
    """The recalibration that `validate` refitted into `folder`, for the model that has `rule`."""
    own = rule.recalibration and rule.recalibration._asdict()
    try:
        entries = json.loads((folder / "summary.json").read_bytes())["trials"]
        fitting = {
            entry["name"]: Recalibration(**entry["refitted"]["recalibration"])
            for entry in entries
            if "refitted" in entry and entry.get("recalibrated", {}).get("recalibration") == own
        }
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder} is not a folder that `validate` wrote. Give one.") from error
    if len(fitting) != 1 and trial not in fitting:
        raise UserError(
            f"{folder} has no calibration that is this model's alone. Validate this model by "
            "itself on the hospital's cases, and give that folder, without --fold."
        )
    return fitting.get(trial) or next(iter(fitting.values()))
