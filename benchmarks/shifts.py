"""A finished run's held-out AUC when its ROIs look as another scanner's might.

    python -m benchmarks.shifts WORKDIR DATA [--strength 1.5] [--views 2]

DATA is the run's own. Each fold's models score that fold's ROIs, under one change at a time. A
strength of 1 is the most that `augment.scanner=1` shows in training, so the default lies beyond it.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np
import pandas as pd

from mammojax import load_model, load_results, read_rois
from mammojax.allocator import reused_memory
from mammojax.auc import auc
from mammojax.terminal import console
from mammojax.training.augmentations import shifted
from mammojax.training.compilations import kept_compilations

SHIFTS = {
    "None": {},
    "Larger": {"scale": -1},
    "Off centre": {"down": 1, "across": -1},
    "Blurred": {"blur": 1},
    "Gamma": {"gamma": 1},
    "Less contrast": {"contrast": -1},
    "Brighter": {"brightness": 1},
    "Noisy": {"noise": 1},
}


@jax.jit
def _shift(images: jax.Array, amounts: dict[str, float]) -> jax.Array:
    keys = jax.random.split(jax.random.key(0), len(images))
    return jax.vmap(lambda key, image: shifted(key, image, **amounts))(keys, images)


def shifted_scores(workdir: str, data: str, strength: float, views: int) -> Iterator[pd.DataFrame]:
    """For each fold and shift: the held-out labels and scores."""
    rois, table = read_rois(data, intensity="depth"), load_results(workdir).data
    if rois.table["roi"].tolist() != table["roi"].tolist():
        raise SystemExit(f"{data} is not the data of {workdir}.")
    for fold, rows in table.query("held_out_in != ''").groupby("held_out_in"):
        model = load_model(workdir, fold=fold)
        model = replace(model, members=[replace(each, views=views) for each in model.members])
        for name, shift in SHIFTS.items():
            images = _shift(rois.pixels[rows.index], {k: strength * v for k, v in shift.items()})
            scores = model.score(np.asarray(images).round().astype(np.uint8))
            yield rows[["label"]].assign(fold=fold, shift=name, score=scores)


def mean_aucs(scores: pd.DataFrame) -> pd.Series:
    """Of each shift, over the folds."""
    folds = scores.groupby(["shift", "fold"], sort=False)[["label", "score"]]
    aucs = folds.apply(lambda rows: auc(rows["label"], rows["score"]))
    return aucs.groupby("shift", sort=False).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir")
    parser.add_argument("data")
    parser.add_argument("--strength", type=float, default=1.5)
    parser.add_argument("--views", type=int, default=2, choices=(1, 2, 4, 8), help="of each ROI")
    console.quiet = True
    means = mean_aucs(pd.concat(shifted_scores(**vars(parser.parse_args()))))
    print("| Shift | AUC | Loss |\n|---|---|---|")
    for name, value in (*means.items(), ("Mean of the shifts", means.iloc[1:].mean())):
        print(f"| {name} | {value:.4f} | {means['None'] - value:z.4f} |")


if __name__ == "__main__":
    with reused_memory(), kept_compilations():
        main()
