"""A finished run's held-out AUC when its ROIs look as another scanner's might.

    python -m benchmarks.shifts WORKDIR DATA [--strength 1.5] [--recut ROIS]

DATA is the run's own. Each fold's models score that fold's ROIs, under one change at a time. A
strength of 1 is the most that `augment.scanner=1` shows in training, so the default lies beyond it.

ROIS are other pictures of some of the same patients, whose ids may differ in all but their digits.
Each is scored by the fold that held its patient out.
"""

import argparse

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


def as_stored(images: np.ndarray | jax.Array) -> np.ndarray:
    return np.asarray(images).round().astype(np.uint8)


def digits(patients: pd.Series) -> pd.Series:
    return patients.astype(str).str.replace(r"\D", "", regex=True).str.lstrip("0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir")
    parser.add_argument("data")
    parser.add_argument("--strength", type=float, default=1.5)
    parser.add_argument("--recut")
    options = parser.parse_args()
    console.quiet = True
    rois, table = read_rois(options.data, intensity="depth"), load_results(options.workdir).data
    if rois.table["roi"].tolist() != table["roi"].tolist():
        parser.error("DATA is not the data of that run")
    recut = read_rois(options.recut, intensity="depth") if options.recut else None
    pixels = {
        name: as_stored(_shift(rois.pixels, {k: options.strength * v for k, v in shift.items()}))
        for name, shift in SHIFTS.items()
    }

    aucs, others = {}, []
    for fold, rows in table.query("held_out_in != ''").groupby("held_out_in"):
        model = load_model(options.workdir, fold=fold)
        for name, images in pixels.items():
            aucs[name, fold] = auc(rows["label"], model.score(images[rows.index]))
        if recut is not None:
            own = digits(recut.table["patient"]).isin(digits(rows["patient"])).to_numpy()
            scores = model.score(as_stored(recut.pixels[own])) if own.any() else []
            others += zip(recut.table["label"][own], scores, strict=True)
    means = pd.Series(aucs).groupby(level=0, sort=False).mean()
    print("| Shift | AUC | Loss |\n|---|---|---|")
    for name, value in (*means.items(), ("Mean of the shifts", means.iloc[1:].mean())):
        print(f"| {name} | {value:.4f} | {means['None'] - value:z.4f} |")
    if others:
        print(f"| {len(others)} ROIs cut anew | {auc(*np.transpose(others)):.4f} | |")


if __name__ == "__main__":
    with reused_memory(), kept_compilations():
        main()
