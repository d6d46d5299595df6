"""Each feature through the command and through Python, at sizes that nothing was tuned on.

    python -m benchmarks.width

Whole processes on 200 phantoms, each with no cached features or compilations.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.measure import machine, python
from mammojax.data.phantoms import Phantoms

Case = tuple[str, list[str], str]  # a title, the command's arguments, and the same in Python
_HEAD = {"data.path": "data", "checkpoint.keep": "none"}
_DEEP = _HEAD | {"model.freeze": "layer2", "data.size": 101, "seeds": 1, "train.epochs": 4}
RUNS = {
    "ResNet-18 head, 20 replicas, 72 px": _HEAD | {"data.size": 72},
    "The same at 200 px": _HEAD | {"data.size": 200},
    "ResNet-18 from `layer3`, 4 replicas x 4 epochs, 101 px": _DEEP,
    "The same with `augment.online`": _DEEP | {"augment.online": True},
    "The same with checkpoints and Grad-CAM": _DEEP | {"checkpoint.keep": "all"},
}


def cases() -> Iterator[Case]:
    def run(settings: dict[str, object]) -> tuple[list[str], str]:
        flags = [f"--config.{key}={value}" for key, value in settings.items()]
        command = ["run", "--config=configs/quickstart.py", "--workdir=run", *flags]
        return command, f"(m.load_config('configs/quickstart.py', {settings}), 'run')"

    yield "Start-up", ["run", "--help"], "m.default_config()"
    command, arguments = run(_DEEP)
    yield "`--dry_run`", [*command, "--dry_run"], f"m.estimate_study{arguments}"
    for title, settings in RUNS.items():
        command, arguments = run(settings)
        yield title, command, f"m.run_study{arguments}"
    yield "`report`", ["report", "run"], "m.write_report('run')"
    yield "`inspect_checkpoint`", ["inspect_checkpoint", "run"], "m.describe_checkpoints('run')"
    predict, score = ["predict", "run", "data", "--out=out.csv"], "m.score_rois(m.load_model('run')"
    yield "`predict`, 4 replicas", predict, f"{score}, 'data')"
    yield "The same with `--saliency`", [*predict, "--saliency=maps"], f"{score}, 'data', 'maps')"


def write_phantoms(folder: Path) -> None:
    phantoms = Phantoms(100)
    folder.mkdir()
    table = phantoms.table.assign(image=phantoms.table["roi"] + ".png")
    for row, name in table["image"].items():
        Image.fromarray(phantoms.render(row, 150).astype("u1")).save(folder / name)
    table.to_csv(folder / "manifest.csv", index=False)


def main() -> None:
    print(f"{machine()}\n| Work | Command | Python |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["MAMMOJAX_CACHE"] = "cache"
        write_phantoms(Path("data"))
        python(["-m", "mammojax.convert", "resnet18"])
        for title, (module, *flags), code in cases():
            cells = []
            for side in (
                ["-m", f"mammojax.{module}", *flags],
                ["-c", f"import mammojax as m; {code}"],
            ):
                for stale in ("cache/features", "cache/compiled", *["run"] * (module == "run")):
                    shutil.rmtree(stale, ignore_errors=True)
                process = python(side)
                cells.append(f"{process.seconds:.1f} s, {process.peak_gb:.1f} GB")
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
