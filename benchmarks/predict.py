"""Whole processes of `predict` with best.py's ensemble, beside ONNX Runtime and an earlier release.

    python -m benchmarks.predict DATA [--rois 1000] [--earlier FOLDER]

DATA is a folder with a manifest of 8-bit ROIs. The members train for one epoch on a few of them,
since the time does not depend on their values. FOLDER is a checkout of the release to compare one
image with, such as `git worktree add FOLDER 69423bd`. That release trains and scores its own
best.py there, and this one scores the same workdir.
"""

import argparse
import json
import re
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from torch import Tensor, nn

from benchmarks.measure import Process, machine, python, restart_with_allocator_settings
from mammojax import load_model, load_results
from mammojax.inference.ensemble import Ensemble
from mammojax.inference.members import Member
from mammojax.models.network import architecture_of
from mammojax.models.stages import Weights

ONE_EPOCH = """
import runpy

def get_config():
    config = runpy.run_path({file!r})["get_config"]()
    config.sweep = tuple(point | {{"train.epochs": 1}} for point in config.sweep)
    return config
"""


class Peer(nn.Module):
    """A replica in timm's ResNet or ConvNeXt: grey values [batch, size, size] to scores."""

    def __init__(self, name: str, member: Member, own: Weights) -> None:
        super().__init__()
        weights = {path: torch.tensor(np.array(w)) for path, w in (member.frozen | own).items()}
        self.trunk = timm.create_model(name.removeprefix("timm/"))
        for path, target in self.trunk.state_dict().items():
            for pattern, replacement in architecture_of(name).source.renames:
                path = re.sub(pattern, replacement, path)
            if (value := weights.get(path)) is not None:
                value = value.permute(3, 2, 0, 1) if value.ndim == 4 else value.t()
                target.copy_(value.reshape(target.shape))
        self.kernel, self.bias = weights["head/logits/kernel"], weights["head/logits/bias"]
        stem, *_, tapped, _ = member.model.stages
        self.tap = int(tapped.name[-1]) - 5  # the fourth stage is the last
        colour = stem.module.colour
        self.mean, self.deviation = torch.tensor([colour.mean, colour.deviation])[..., None, None]

    def forward(self, grey: Tensor) -> Tensor:
        x = (grey[:, None] - self.mean) / self.deviation
        options = {"stop_early": True, "intermediates_only": True}
        (y,) = self.trunk.forward_intermediates(x, [self.tap], **options)
        return (y.mean((2, 3)) @ self.kernel + self.bias).softmax(1)[:, 1]


def export_members(ensemble: Ensemble, workdir: Path, folder: Path) -> Iterator[dict[str, object]]:
    """Writes each replica as an ONNX file, and says how the peer is to use it."""
    trials = load_results(workdir).config["trials"]
    names = {
        architecture_of(n).trunk[1].module: n for n in {t["settings"]["model.name"] for t in trials}
    }
    replicas = [(member, own) for member in ensemble.members for own in member.replicas]
    for number, (member, own) in enumerate(replicas):
        peer = Peer(names[member.model.stages[1].module], member, own).eval()
        size, file = member.model.size, str(folder / f"replica{number}.onnx")
        options = {"input_names": ["grey"], "dynamic_axes": {"grey": {0: "batch"}}, "dynamo": False}
        torch.onnx.export(peer, (torch.zeros(2, size, size),), file, **options)
        yield {
            "file": file,
            "size": size,
            "views": member.views,
            "stretch": member.intensity == "roi",
        }


def trained(checkout: Path, folder: Path) -> Path:
    """The workdir of a checkout's best.py, on the manifest in `folder`."""
    name = "earlier" if checkout != Path.cwd() else "current"
    config, workdir = folder / f"{name}.py", folder / name
    config.write_text(ONE_EPOCH.format(file=str(checkout / "configs/best.py")))
    options = f"--config={config}", f"--config.data.path={folder / 'few.csv'}"
    python(["-P", "-m", "mammojax.run", *options, f"--workdir={workdir}"], PYTHONPATH=str(checkout))
    return workdir


def predict(checkout: Path, workdir: Path, data: object, out: Path, **environment: str) -> Process:
    out.unlink(missing_ok=True)
    command = ["-P", "-m", "mammojax.predict", workdir, data, f"--out={out}"]
    return python(command, PYTHONPATH=str(checkout), **environment)


def difference(folder: Path) -> str:
    ours, theirs = (pd.read_csv(folder / f"{side}.csv")["score"] for side in ("ours", "theirs"))
    return f"{abs(ours - theirs).max():.0e}"


def many_rois(folder: Path, count: int) -> None:
    """Ours starts with no compiled programs."""
    workdir, data, cold = trained(Path.cwd(), folder), folder / "many.csv", folder / "cold"
    members = json.dumps(list(export_members(load_model(workdir), workdir, folder)))
    ours = predict(Path.cwd(), workdir, data, folder / "ours.csv", MAMMOJAX_CACHE=str(cold))
    shutil.rmtree(cold)
    peer = python(["-m", "benchmarks.peer_predict", members, data, folder / "theirs.csv"], True)
    print(
        f"| {count:,} ROIs, cold caches | {ours.seconds:.1f} s, {ours.peak_gb:.1f} GB | "
        f"ONNX Runtime: {peer.seconds:.1f} s | {peer.seconds / ours.seconds:.2f} | "
        f"{difference(folder)} |"
    )


def one_image(folder: Path, earlier: Path, image: str) -> None:
    workdir, checkouts = trained(earlier, folder), {"ours": Path.cwd(), "theirs": earlier}
    turns = [
        [
            predict(at, workdir, image, folder / f"{side}.csv").seconds
            for side, at in checkouts.items()
        ]
        for _ in range(4)
    ]
    ours, theirs = map(
        statistics.median, zip(*turns[1:], strict=True)
    )  # the first fills the caches
    print(
        f"| One image, warm caches | {ours:.1f} s | {earlier.name}: {theirs:.1f} s | "
        f"{theirs / ours:.2f} | {difference(folder)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rois", type=int, default=1000, help="0 leaves that row out")
    parser.add_argument("--earlier", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    table = pd.read_csv(options.data / "manifest.csv")
    table["image"] = [str(options.data.absolute() / image) for image in table["image"]]
    print(f"{machine()}\n| Work | mammojax | Peer | Speed-up | Scores differ by |\n{'|---' * 5}|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table.groupby(["split", "label"]).head(16).to_csv(folder / "few.csv", index=False)
        if options.rois:
            many = table.tail(options.rois).sort_values("image")  # as `predict` lists them
            many.to_csv(folder / "many.csv", index=False)
            many_rois(folder, min(options.rois, len(table)))
        if options.earlier:
            one_image(folder, options.earlier.absolute(), table["image"].iloc[-1])


if __name__ == "__main__":
    restart_with_allocator_settings("benchmarks.predict")
    main()
