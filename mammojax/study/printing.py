"""The tables that commands print."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mammojax.config.trials import ENSEMBLE
from mammojax.figures.printing import print_readers
from mammojax.study.estimates import Forecast
from mammojax.terminal import print_table


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:z.3f}"


def print_summary(summary: dict[str, Any], workdir: str | Path) -> None:
    rows = [
        (
            trial["name"],
            _number(trial["auc_mean"]),
            _number(trial["auc_std"]),
            " to ".join(map(_number, trial["auc_ci"] or [None])),
            _number(trial["accuracy"]),
            _number(trial["train_auc"]),
            f"{trial['replicas']}"
            + (f" (+{trial['diverged']} diverged)" if trial["diverged"] else ""),
        )
        for trial in summary["trials"] + summary.get("selected", [])
    ]
    title = "Held-out results" + (" on synthetic phantoms" if summary["synthetic"] else "")
    header = ("Trial", "AUC", "SD of folds", "95% interval", "Accuracy", "Train AUC", "Replicas")
    print_table(title, header, rows)
    if len(rows) > 1 and rows[0][0] == ENSEMBLE:
        print(f"The row {ENSEMBLE!r} is the result, and the model that predict and validate use.")
    _print_membership(summary)
    print_readers(summary)
    print(f"Report: {Path(workdir) / 'report.html'}")


def _print_membership(summary: dict[str, Any]) -> None:
    keys = "memorisation", "membership_auc", "membership_sensitivity"
    trials = (trial for trial in summary["trials"] if "membership_auc" in trial)
    if rows := [(trial["name"], *(_number(trial[key]) for key in keys)) for trial in trials]:
        title = "Memorisation" + " on synthetic phantoms" * summary["synthetic"]
        print_table(title, ("Trial", "Mean", "Membership AUC", "Found at 1% false positives"), rows)


def print_estimates(estimates: Sequence[Forecast]) -> None:
    rows = [
        (
            "\n".join(each.trials),
            f"{each.to_train} of {each.replicas}",
            each.cached_through or "nothing",
            _bytes(each.bank_bytes) + (", on disk" if each.bank_on_disk else ""),
            str(each.stack),
            _duration(each.seconds),
            _bytes(each.memory_bytes),
            _bytes(each.disk_bytes),
        )
        for each in estimates
    ]
    header = (
        "Trials",
        "To train",
        "Run once up to",
        "Its output",
        "At a time",
        "Time",
        "Memory",
        "Disk",
    )
    print_table("Plan: one row per group of trials that train together", header, rows)
    print(
        f"In all about {_duration(sum(each.seconds for each in estimates))} if no replica stops "
        f"early, {_bytes(max(each.memory_bytes for each in estimates))} of memory, and "
        f"{_bytes(sum(each.disk_bytes for each in estimates))} of checkpoints."
    )


def print_checkpoints(replicas: Sequence[dict[str, Any]]) -> None:
    for replica in replicas:
        rows = []
        for stage in replica["stages"]:
            weights = stage["weights"]
            kernels = [w["shape"] for path, w in weights.items() if path.endswith("/kernel")]
            shapes = ["x".join(map(str, shape)) for shape in kernels[:2]]
            partly = any(weight["frozen"] for weight in weights.values())
            rows.append(
                (
                    stage["name"],
                    "frozen" if stage["frozen"] else "partly frozen" if partly else "trained",
                    f"{sum(math.prod(weight['shape']) for weight in weights.values()):,}",
                    ", ".join(shapes) + (f" and {len(kernels) - 2} more" if kernels[2:] else ""),
                    f"{stage['rmsd']:.3g}",
                )
            )
        title = "{trial}, fold {fold}, seed {seed}, step {step}".format(**replica)
        title += " (synthetic)" if replica["synthetic"] else ""
        print_table(title, ("Stage", "State", "Weights", "Kernels", "RMSD"), rows)


def _bytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
