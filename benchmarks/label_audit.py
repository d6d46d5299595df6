"""How well the label audit and cleanlab rank injected flips, from the same out-of-fold scores.

    python -m benchmarks.label_audit DATA [--memorisation TRIAL] [--flipped 0.2] [--draws 5]

Flips are written into a copy of the manifest, so training and the audit meet them as real mistakes.
With --memorisation, a trial of that study gives the scores, and its own measures compete too.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score, roc_auc_score

from mammojax import load_config, load_results, run_study
from mammojax.analysis.study import Study
from mammojax.data.manifest import find_manifest, read_manifest

METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
MEASURES = {"Average precision": average_precision_score, "AUC": roc_auc_score}


def flip(data: Path, unit: str, share: float, draw: int, out: Path) -> pd.Series:
    """Writes the manifest with a share of its ROIs or patients flipped, and tells which ROIs."""
    manifest = find_manifest(data).absolute()
    table = read_manifest(manifest).set_index("roi", drop=False)
    units = table[unit].drop_duplicates().sample(frac=share, random_state=draw)
    flipped = table[unit].isin(units)
    images = [manifest.parent / image for image in table["image"]]
    table.assign(image=images, label=table["label"] ^ flipped).to_csv(out, index=False)
    return flipped


def rankings(run: Path, trial: str | None) -> pd.DataFrame:
    """Each method's suspicion of each ROI. `trial` is one of the study of memorisation."""
    audit = pd.read_csv(run / "label_audit.csv", index_col="roi")
    labels, classes = audit["label"].to_numpy(), np.c_[1 - audit["score"], audit["score"]]
    doubts = {"mammojax": audit["doubt"]}
    doubts |= {m: -get_label_quality_scores(labels, classes, method=m) for m in METHODS}
    doubts["self_confidence, adjusted"] = -get_label_quality_scores(
        labels, classes, adjust_pred_probs=True
    )
    if trial:
        own = pd.read_csv(run / "memorisation.csv", index_col="roi").loc[audit.index]
        doubts |= {"memorisation": own["memorisation"], "inconsistency": 1 - own["consistency"]}
        doubts["learnt_epoch"] = own["learnt_epoch"]
    return pd.DataFrame(doubts)


def agreement(run: Path) -> float:
    """The correlation of the ROIs' memorisation between the earlier and the later seeds."""
    (each,) = Study(load_results(run)).memorisation.values()
    return np.corrcoef([half.mean(axis=0) for half in np.array_split(each.gains, 2)])[0, 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--flipped", type=float, default=0.2)
    parser.add_argument("--units", nargs="+", default=["roi", "patient"])
    parser.add_argument("--memorisation", metavar="TRIAL")
    options = parser.parse_args()
    trial, rows = options.memorisation, {}
    file = "experiments/memorisation.py" if trial else "configs/googlenet_i5c.py"
    for unit, draw in ((unit, draw) for unit in options.units for draw in range(options.draws)):
        with tempfile.TemporaryDirectory() as folder:
            manifest, run = Path(folder, "flipped.csv"), Path(folder, "run")
            flipped = flip(options.data, unit, options.flipped, draw, manifest)
            config = load_config(file, {"data.path": manifest, "checkpoint.keep": "none"})
            run_study(config, run, [trial] if trial else [])
            doubts = rankings(run, trial)
            if trial:
                print(f"Two halves of the replicas agree at r = {agreement(run):.3f}.")
        for name, measure in MEASURES.items():
            rows[name, unit, draw] = {m: measure(flipped[doubts.index], doubts[m]) for m in doubts}
    table = pd.DataFrame(rows).T.sort_index()
    for each in (table, table.groupby(level=[0, 1]).mean()):
        print(each.round(3).to_string())


if __name__ == "__main__":
    main()
