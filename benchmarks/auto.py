"""`configs/auto.py` on a set of 8-bit ROIs: its time and AUC, and whether that AUC can be trusted.

    python -m benchmarks.auto DATA [whole shuffled plain deep small] [--subsets 10]

`whole` starts with empty caches, and so includes the downloads. `small` takes random subsets of 50
patients, beside `quickstart.py`.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.measure import python
from mammojax.data.manifest import find_manifest, read_manifest

Tables = Iterator[tuple[str, pd.DataFrame]]


def variations(name: str, table: pd.DataFrame, folder: Path, subsets: int) -> Tables:
    """Each config with the manifest to run it on."""
    draw = np.random.default_rng(0)
    if name == "whole":
        yield "auto", table
    elif name == "shuffled":
        yield "auto", table.assign(label=draw.permutation(table["label"]))
    elif name == "plain":
        yield "auto", table[["roi", "image", "label", "patient"]]
    elif name == "deep":
        files = [folder / f"{number}.png" for number in range(len(table))]
        for source, file in zip(table["image"], files, strict=True):
            Image.fromarray(257 * np.asarray(Image.open(source), np.uint16)).save(file)
        yield "auto", table.assign(image=files)
    for _ in range(subsets if name == "small" else 0):
        patients = draw.choice(table["patient"].unique(), 50, replace=False)
        yield from ((c, table[table["patient"].isin(patients)]) for c in ("auto", "quickstart"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=["whole", "shuffled", "plain", "deep", "small"])
    parser.add_argument("--subsets", type=int, default=10)
    options = parser.parse_args()
    manifest = find_manifest(options.data).absolute()
    table = read_manifest(manifest)
    table["image"] = [manifest.parent / image for image in table["image"]]

    print("| Data | Config | Mean AUC | Seconds | GB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in options.names:
            runs = []
            for config, rows in variations(name, table, folder, options.subsets):
                rows.to_csv(folder / "manifest.csv", index=False)
                workdir = Path(tempfile.mkdtemp(dir=folder))
                flags = [f"--config=configs/{config}.py", f"--workdir={workdir}"]
                flags.append(f"--config.data.path={folder / 'manifest.csv'}")
                if name != "whole":  # Grad-CAM would only take time
                    flags.append("--config.checkpoint.keep=none")
                cold = {"MAMMOJAX_CACHE": str(folder / "cache")} if name == "whole" else {}
                run = python(["-m", "mammojax.run", *flags], **cold)
                trial = json.loads((workdir / "summary.json").read_text())["trials"][0]
                runs.append((config, trial["auc_mean"], run.seconds, run.peak_gb))
            for config, (auc, seconds, gb) in pd.DataFrame(runs).groupby(0).mean().iterrows():
                print(f"| {name} | {config} | {auc:.3f} | {seconds:.0f} | {gb:.1f} |", flush=True)


if __name__ == "__main__":
    main()
