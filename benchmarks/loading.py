"""Time and peak memory of a whole run on a manifest, and of loading it and making its folds.

    python -m benchmarks.loading MANIFEST [COUNT]

With COUNT, the manifest's images are first copied to that many files, under new patients.
"""

import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.measure import python
from mammojax.config.defaults import default_config
from mammojax.data.manifest import find_manifest, read_manifest
from mammojax.data.rois import read_rois
from mammojax.data.splits import make_folds

# A quick network, so that what grows with the data shows.
_RUN = {
    "model.name": "alexnet_tv",
    "model.tap": "conv5",
    "model.weights": "random",
    "data.size": 64,
}


def enlarge(manifest: Path, count: int, folder: Path) -> Path:
    cases = read_manifest(manifest).to_dict("records")
    lines = ["image,label,patient,split"]
    for number in range(count):
        copy, row = divmod(number, len(cases))
        case = cases[row]
        name = f"{number}{Path(case['image']).suffix}"
        shutil.copyfile(manifest.parent / case["image"], folder / name)
        lines.append(f"{name},{case['label']},{case['patient']}-{copy},{case.get('split', '')}")
    (folder / "manifest.csv").write_text("\n".join(lines))
    return folder


def main(source: str, count: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = find_manifest(Path(source))
        if count:
            path = enlarge(path, int(count), Path(folder))
        flags = [f"--config.{key}={value}" for key, value in (_RUN | {"data.path": path}).items()]
        command = ["-m", "mammojax.run", "--config=configs/quickstart.py", *flags]
        run = python([*command, f"--workdir={folder}/run"], MAMMOJAX_CACHE=f"{folder}/cache")
        before, start = psutil.Process().memory_info().rss, time.perf_counter()
        rois = read_rois(path)
        loaded = time.perf_counter()
        make_folds(rois, default_config().split)
        split = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"{len(rois):,} ROIs: load {loaded - start:.2f} s, folds {split - loaded:.2f} s, "
        f"pixels {rois.pixels.nbytes / 1e6:.0f} MB, peak memory +{(peak - before) / 1e6:.0f} MB; "
        f"whole run {run.seconds:.0f} s, {run.peak_gb:.1f} GB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
