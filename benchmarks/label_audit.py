"""How well the label audit and cleanlab rank injected flips, from the same out-of-fold scores.

    python -m benchmarks.label_audit DATA

Flips are written into a copy of the manifest, so training and the audit meet them as real mistakes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score

from mammojax import load_config, run_study
from mammojax.data.manifest import find_manifest, read_manifest

FLIPPED = 0.2
METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def average_precisions(data: Path, unit: str, draw: int, folder: Path) -> dict[str, float]:
    """With the labels of a fifth of the ROIs or patients flipped, as `unit` says."""
    manifest = find_manifest(data).absolute()
    table = read_manifest(manifest).set_index("roi", drop=False)
    units = table[unit].drop_duplicates().sample(frac=FLIPPED, random_state=draw)
    flipped = table[unit].isin(units)
    images = [manifest.parent / image for image in table["image"]]
    folder.mkdir()
    table.assign(image=images, label=table["label"] ^ flipped).to_csv(folder / "m.csv", index=False)
    config = load_config("configs/googlenet_i5c.py", {"data.path": folder / "m.csv"})
    config.checkpoint.keep = "none"
    run_study(config, folder / "run")

    audit = pd.read_csv(folder / "run/label_audit.csv")
    labels, classes = audit["label"].to_numpy(), np.c_[1 - audit["score"], audit["score"]]
    doubts = {"mammojax": audit["doubt"]}
    doubts |= {m: -get_label_quality_scores(labels, classes, method=m) for m in METHODS}
    doubts["self_confidence, adjusted"] = -get_label_quality_scores(
        labels, classes, adjust_pred_probs=True
    )
    wrong = flipped[audit["roi"]]
    return {name: average_precision_score(wrong, doubt) for name, doubt in doubts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = {
            (unit, draw): average_precisions(
                options.data, unit, draw, Path(folder, f"{unit}{draw}")
            )
            for unit in ("roi", "patient")
            for draw in range(options.draws)
        }
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string(), table.groupby(level=0).mean().round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
