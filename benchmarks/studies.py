"""GoogLeNet studies on real masses beside ONNX Runtime and PyTorch, in whole-process time.

    python -m benchmarks.studies DATA WEIGHTS [NAME ...]

DATA is a folder with a manifest of 8-bit ROIs and WEIGHTS is GoogLeNet's ONNX file. Our side
starts each time with no cached features or compilations. No side adds batch normalisation or stops
early. On a GPU, both sides compute in bfloat16.

The names are short, ladder, training, main, stacking, noise and forward, which all run by default,
paper_size, which takes longest, and plateau, which is work for a GPU. There, set
XLA_PYTHON_CLIENT_PREALLOCATE=false, since the sides share the card, and give these arguments:

    training ladder plateau --gpu --size 256 --epochs 30
"""

import argparse
import contextlib
import copy
import functools
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.loading import enlarge
from benchmarks.measure import Process, in_turn, machine, python, restart_with_allocator_settings
from mammojax.config.papers import SAMALA_DEPTHS
from mammojax.data.manifest import find_manifest

NOISE = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
LADDER, EPOCHS = "experiments/samala_freeze_depth.py", 30
Size = tuple[float, int]  # replicas of each depth, and the epochs of each
Peers = dict[str, tuple[Process, Size]]  # by name, with what each really ran
Row = tuple[str, str, str, float]  # the work, ours, the peer's, and how many times faster we are


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.cache = {"MAMMOJAX_CACHE": str(folder / "cache")}
        python(["-m", "mammojax.convert", "googlenet", options.weights], **self.cache)

    def clear(self, cold: bool = True) -> None:
        for stale in ("run", *(("cache/features", "cache/compiled") if cold else ())):
            shutil.rmtree(self.folder / stale, ignore_errors=True)

    def ours(self, config: str, *arguments: str, cold: bool = True) -> tuple[Process, float]:
        """The process, and its first trial's AUC."""
        self.clear(cold)
        settings = {"data.path": self.options.data, "data.size": self.options.size}
        settings |= {"model.batch_norm": False, "train.stop": "never"}
        settings["train.precision"] = "bfloat16" if self.options.gpu else "float32"
        command = ["-m", "benchmarks.our_study", f"--config={config}"]
        command += [f"--config.{key}={value}" for key, value in settings.items()]
        process = python([*command, *arguments, f"--workdir={self.folder / 'run'}"], **self.cache)
        summary = json.loads((self.folder / "run/summary.json").read_text())
        return process, summary["trials"][0]["auc_mean"]

    def peer(self, *arguments: object) -> Process:
        """On the folds of our last run."""
        files = (self.options.data, self.folder / "run/data.csv", self.options.weights)
        options = ["--size", self.options.size, *arguments]
        options += ["--compile", self.options.compile] if self.options.compile else []
        cold = {"TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(dir=self.folder)}
        return python(["-m", "benchmarks.peer_study", *files, *options], peer=True, **cold)

    def ladder(self, *arguments: str) -> tuple[Process, float]:
        only = (f"--only=GoogLeNet-{depth}" for depth in self.options.depths)
        return self.ours(LADDER, *only, *arguments)

    def ladder_peer(self, epochs: int, *arguments: object) -> Process:
        """One replica of each depth."""
        frozen = map(SAMALA_DEPTHS["googlenet"].index, self.options.depths)
        return self.peer("--frozen", *frozen, "--replicas", 1, "--epochs", epochs, *arguments)

    def ladder_peers(self, epochs: int, views: int = 8) -> Peers:
        """The plain one keeps nothing between batches, so a CPU times it on a part of the ROIs."""
        every = 1 if self.options.gpu else 4
        plain = self.ladder_peer(epochs, "--views", views, "--every", every)
        cached = self.ladder_peer(epochs, "--views", views, "--cached")
        return {
            "PyTorch": (plain, (1 / every, epochs)),
            "PyTorch, cached by hand": (cached, (1, epochs)),
        }

    @functools.cached_property
    def plain_head(self) -> Process:
        """One replica at I5c for two epochs."""
        return self.peer("--replicas", 1, "--epochs", 2)


def depths_of(process: Process) -> list[dict[str, float]]:
    return [json.loads(line) for line in process.output.splitlines() if line.startswith("{")]


def extrapolated(process: Process, ran: Size, wanted: Size) -> float:
    """Whole-process seconds for `wanted` (replicas, epochs) per depth, from a run of fewer."""
    epochs, replicas = wanted[0] * wanted[1] - ran[0] * ran[1], wanted[0] - ran[0]
    more = sum(epochs * each["epoch"] + replicas * each["rest"] for each in depths_of(process))
    return process.seconds + more


def shown(process: Process, auc: float) -> str:
    return f"{process.seconds:.0f} s, {process.peak_gb:.1f} GB, AUC {auc:.3f}"


def forward(bench: Bench) -> Iterator[Row]:
    import onnxruntime

    from benchmarks.networks import our_forward, share_of_peak
    from mammojax.allocator import reused_memory

    size, images = bench.options.size, 480
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle when not its turn
    session = onnxruntime.InferenceSession(bench.options.weights, options)
    x = np.random.default_rng(0).normal(0, 50, (images, 3, size, size)).astype(np.float32)
    settings = {"model.weights": bench.options.weights, "data.size": size}
    with reused_memory():
        sides = {"ours": our_forward(settings, images)}
        for batch in (8, 60):
            parts = np.split(x, images // batch)
            sides[str(batch)] = lambda parts=parts: [
                session.run(["pool5"], {"data_0": p}) for p in parts
            ]
        ours, *theirs = in_turn(sides, 3).values()
        share = share_of_peak(settings, images / ours)
    yield (
        "Frozen forward pass",
        f"{images / ours:.0f}/s, {share:.0%} of peak",
        f"ONNX Runtime: {images / min(theirs):.0f}/s",
        min(theirs) / ours,
    )


def training(bench: Bench) -> Iterator[Row]:
    """Beside PyTorch as it is, and under `torch.compile`."""
    for name, flags in (("PyTorch", ()), ("PyTorch, compiled", ("--compile",))):
        options = ("--size", bench.options.size, "--batch", 64, "--only=training", *flags)
        options += ("--precision=bfloat16",) * bench.options.gpu
        row = python(["-m", "benchmarks.networks", "googlenet", *options]).output.splitlines()[-1]
        _, ours, share, theirs, ratio = row.strip("| ").split(" | ")
        yield (
            "Training step at C0",
            f"{ours}/s, {share} of peak",
            f"{name}: {theirs}/s",
            float(ratio),
        )


def main_job(bench: Bench) -> Iterator[Row]:
    config = "configs/googlenet_i5c.py"
    four, twenty = bench.ours(config, "--config.seeds=1"), bench.ours(config)
    work, seconds = "I5c, 20 replicas x 100 epochs", twenty[0].seconds
    yield work, shown(*twenty), f"4 replicas here: {shown(*four)}", four[0].seconds / seconds
    plain = extrapolated(bench.plain_head, (1, 2), (20, 100))
    yield work, shown(*twenty), f"PyTorch: {plain:.0f} s, extrapolated", plain / seconds


def stacking(bench: Bench) -> Iterator[Row]:
    stacked, alone = (
        100
        * 20
        * depths_of(bench.ours("configs/googlenet_i5c.py", *width, cold=False)[0])[0]["epoch"]
        for width in ([], ["--config.plan.width=1"])
    )
    yield (
        "I5c, training alone",
        f"stacked: {stacked:.1f} s",
        f"in turn: {alone:.1f} s",
        alone / stacked,
    )


def noise(bench: Bench) -> Iterator[Row]:
    work, ours = "Head study, 120 replicas x 100 epochs", bench.ours("experiments/head_noise.py")
    cached = bench.peer("--cached", "--noise", *NOISE)
    theirs = shown(cached, depths_of(cached)[0]["auc"])
    yield work, shown(*ours), f"PyTorch, cached by hand: {theirs}", cached.seconds / ours[0].seconds
    plain = extrapolated(bench.plain_head, (1, 2), (120, 100))
    yield work, shown(*ours), f"PyTorch: {plain:.0f} s, extrapolated", plain / ours[0].seconds


def ladder(bench: Bench) -> Iterator[Row]:
    """One seed, and five. With `--epochs 30` our one seed runs whole."""
    epochs = bench.options.epochs
    # A short run must compile as the long one would.
    flags = ["--config.plan.chained=False"] * (epochs < EPOCHS and not bench.options.gpu)
    views = 8 if bench.options.gpu else 1  # or scoring would take longer than the timed epoch
    flags += [f"--config.eval.views={views}", f"--config.train.epochs={epochs}"]
    ours = bench.ladder("--config.seeds=1", *flags)
    peers = bench.ladder_peers(min(epochs, bench.options.peer_epochs), views)
    for seeds in (1, 5):
        work = f"Ladder, 4 folds x {seeds} seed(s) x {EPOCHS} epochs"
        yield from _beside(work, ours, (4, epochs), peers, 4 * seeds)


def plateau(bench: Bench) -> Iterator[Row]:
    """The study as it ships. The peers take as many epochs, and are spared its normalisation."""
    shipped = ("--config.model.batch_norm=True", "--config.train.stop=plateau")
    process, auc = bench.ladder(*shipped)
    replicas = pd.read_csv(bench.folder / "run/replicas.csv").groupby("trial", sort=False)["epochs"]
    for name, (peer, (part, epochs)) in bench.ladder_peers(bench.options.peer_epochs).items():
        theirs = peer.seconds + sum(
            (ran.sum() - part * epochs) * depth["epoch"] + (len(ran) - part) * depth["rest"]
            for (_, ran), depth in zip(replicas, depths_of(peer), strict=True)
        )
        work, detail = "Ladder, 4 folds x 5 seeds, to the plateau", f"{theirs:.0f} s, extrapolated"
        yield work, shown(process, auc), f"{name}: {detail}", theirs / process.seconds


def paper_size(bench: Bench) -> Iterator[Row]:
    """3,500 ROIs at 256 px on a 16 GB machine: one epoch of each depth on one split.

    Both sides score one view. The peer keeps nothing between batches, so it is timed on a tenth of
    the ROIs, and spared the loading of the rest.
    """
    (bench.folder / "large").mkdir()
    large = copy.copy(bench)
    data = enlarge(find_manifest(Path(bench.options.data)), 3500, bench.folder / "large")
    large.options = argparse.Namespace(**vars(bench.options) | {"data": data, "size": 256})
    settings = {"seeds": 1, "train.epochs": 1, "split.kind": "holdout", "plan.chained": True}
    settings |= {"plan.memory_gb": 0.7 * 16, "eval.views": 1}
    ours = large.ladder(*(f"--config.{key}={value}" for key, value in settings.items()))
    work = f"Ladder on 3,500 ROIs at 256 px, 4 folds x {EPOCHS} epochs"
    peer = large.ladder_peer(1, "--views", 1, "--every", 10)
    yield from _beside(work, ours, (1, 1), {"PyTorch": (peer, (0.1, 1))}, 4)


def short(bench: Bench) -> Iterator[Row]:
    """A ladder that is nearly all compiling, beside the release that `--earlier` holds."""
    (bench.folder / "few").mkdir()
    data = enlarge(find_manifest(Path(bench.options.data)), 100, bench.folder / "few")
    settings = {"data.path": data, "data.size": 64, "split.folds": 2, "seeds": 1, "train.epochs": 1}
    command = ["-m", "mammojax.run", f"--config={LADDER}", "--only=GoogLeNet*"]
    command += [f"--config.{key}={value}" for key, value in settings.items()]
    seconds = []
    for checkout in (Path.cwd(), bench.options.earlier) if bench.options.earlier else ():
        bench.clear()
        with contextlib.chdir(checkout):
            seconds.append(
                python([*command, f"--workdir={bench.folder}/run"], **bench.cache).seconds
            )
    if seconds:
        work = "Ladder, one epoch of 2 folds on 100 ROIs at 64 px"
        yield (
            work,
            f"{seconds[0]:.0f} s",
            f"Release 0.1.0: {seconds[1]:.0f} s",
            seconds[1] / seconds[0],
        )


def _beside(
    work: str, ours: tuple[Process, float], ran: Size, peers: Peers, replicas: int
) -> Iterator[Row]:
    def told(process: Process, auc: float, ran: Size) -> tuple[float, str]:
        seconds = extrapolated(process, ran, (replicas, EPOCHS))
        note = f", extrapolated from {ran[0]} x {ran[1]} epochs" * (ran != (replicas, EPOCHS))
        return seconds, f"{seconds:.0f} s, {process.peak_gb:.1f} GB, first AUC {auc:.3f}{note}"

    seconds, text = told(*ours, ran)
    for name, (peer, size) in peers.items():
        theirs, detail = told(peer, depths_of(peer)[0]["auc"], size)
        yield work, text, f"{name}: {detail}", theirs / seconds
        pairs = zip(depths_of(ours[0]), depths_of(peer), strict=True)
        ratios = (f"{them['epoch'] / us['epoch']:.1f}" for us, them in pairs)
        print(f"An epoch's speed-up by depth, against {name}:", *ratios, file=sys.stderr)


BENCHMARKS = {
    "paper_size": paper_size,
    "plateau": plateau,
    "short": short,
    "ladder": ladder,
    "training": training,
    "main": main_job,
    "stacking": stacking,
    "noise": noise,
    "forward": forward,  # last: a child's peak memory counts from this process's, which it raises
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("weights")
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS)[2:])
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--depths", nargs="+", default=SAMALA_DEPTHS["googlenet"])
    parser.add_argument("--epochs", type=int, default=1, help="that the ladder really runs")
    parser.add_argument("--peer-epochs", type=int, default=3, help="that its peers run at most")
    parser.add_argument("--earlier", help="a checkout of release 0.1.0, commit 69423bd")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--compile", help="the peer's mode of torch.compile")
    options = parser.parse_args()
    print(f"{machine()}\n| Work | mammojax | Peer | Speed-up |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        for name in options.names:
            for *cells, ratio in BENCHMARKS[name](bench):
                print(f"| {' | '.join(cells)} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    restart_with_allocator_settings("benchmarks.studies")
    main()
