"""The default study of memorisation beside PyTorch with its frozen stages cached by hand.

    python -m benchmarks.memorisation DATA WEIGHTS [--seeds 2] [--epochs 2]

Both sides are whole processes with cold caches. They run that many seeds and epochs, and their
times are extrapolated to the study's own from the seconds of an epoch and of a replica's rest.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.measure import Process, machine, python, restart_with_allocator_settings
from benchmarks.studies import depths_of

STUDY = "experiments/memorisation.py"
DEPTHS = ("2 blocks", "1 block", "head")  # in the order in which both sides train them


def work(overrides: dict[str, int]) -> pd.DataFrame:
    """The study's `replicas` and their `epochs` in all, at each of `DEPTHS`."""
    from mammojax import load_config
    from mammojax.config.trials import expand_trials
    from mammojax.study.jobs import with_sweep

    trials = {t.name: t.settings for t in expand_trials(with_sweep(load_config(STUDY, overrides)))}
    rows = [(s.model.freeze, 2 * s.seeds, 2 * s.seeds * s.train.epochs) for s in trials.values()]
    totals = pd.DataFrame(rows, columns=["freeze", "replicas", "epochs"]).groupby("freeze").sum()
    return totals.loc[[trials[name].model.freeze for name in DEPTHS]].reset_index(drop=True)


def extrapolated(process: Process, missing: pd.DataFrame) -> float:
    times = pd.DataFrame(depths_of(process))
    return (
        process.seconds + times["epoch"] @ missing["epochs"] + times["rest"] @ missing["replicas"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("weights")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    shorter = {"seeds": options.seeds, "train.epochs": options.epochs}
    with tempfile.TemporaryDirectory() as folder:
        run, cache = Path(folder, "run"), {"MAMMOJAX_CACHE": f"{folder}/cache"}
        python(["-m", "mammojax.convert", "googlenet", options.weights], **cache)
        keys = [f"--config.{k}={v}" for k, v in (shorter | {"data.path": options.data}).items()]
        keys.append("--config.plan.chained=False")  # a short run must compile as the whole one does
        command = ["-m", "benchmarks.our_study", f"--config={STUDY}", *keys, f"--workdir={run}"]
        ours = python(command, **cache)
        trials = json.loads((run / "summary.json").read_text())["trials"]
        files = options.data, run / "data.csv", options.weights
        size = "--replicas", 2, "--epochs", options.epochs
        peer = python(["-m", "benchmarks.peer_memorisation", *files, *size], peer=True)

    whole, aucs = work({}), {trial["name"]: trial["auc_mean"] for trial in trials}
    seconds = extrapolated(ours, whole - work(shorter))
    theirs = extrapolated(peer, whole - (2, 2 * options.epochs))
    print(f"{machine()}\n| Work | mammojax | PyTorch, cached | Speed-up |\n|---|---|---|---|")
    sides = f"{seconds:.0f} s, {ours.peak_gb:.1f} GB | {theirs:.0f} s, {peer.peak_gb:.1f} GB"
    print(f"| The study, extrapolated | {sides} | {theirs / seconds:.2f} |")
    for name, us, them in zip(DEPTHS, depths_of(ours), depths_of(peer), strict=True):
        for part, title in (("epoch", "an epoch"), ("rest", "a replica's start and scoring")):
            sides = f"{us[part]:.3f} s | {them[part]:.3f} s | {them[part] / us[part]:.2f}"
            print(f"| {name}: {title} | {sides} |")
        print(f"| {name}: held-out AUC | {aucs[name]:.3f} | {them['auc']:.3f} | |")


if __name__ == "__main__":
    restart_with_allocator_settings("benchmarks.memorisation")
    main()
