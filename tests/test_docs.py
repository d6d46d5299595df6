"""The commands and examples of the README and docs, as written, on synthetic files.

Random weights stand in for a download, and a narrow ResNet for the one that most commands train.
"""

import doctest
import functools
import importlib
import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import flax.linen as nn
import matplotlib
import numpy as np
import pandas as pd
import pytest

import mammojax
from mammojax import default_config, estimate_study, grid
from mammojax.data.phantoms import Phantoms
from mammojax.models.architectures import ARCHITECTURES, SHIPPED
from mammojax.models.layers import EPSILON, RGB, Conv
from mammojax.models.weights.conversion import pretrained_shapes
from mammojax.models.weights.initial import random_weights
from tests import tiny
from tests.prepare import downloads, exports

ROOT = Path(__file__).parents[1]
PAPER = ROOT / "docs/validation.md"  # It has a test of its own.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {PAPER})]
LONG = re.compile(r"experiments/|best\.py")  # These are only planned.
APART = re.compile(r"mammojax\.convert|idea\.py")  # These have tests of their own.


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(pages=PAGES):
    """From shell blocks and from running text. Those that need Slurm are left out."""
    found = []
    for page in pages:
        found += "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
        found += re.findall(r"`(python -m [^`]*)`", page.read_text("utf-8"))
    ours = (re.match(r"(?:\.venv/bin/)?(python -m mammojax\.\w+ .*)", line) for line in found)
    return list(dict.fromkeys(match[1] for match in ours if match and "=FILE" not in match[1]))


def run(command, monkeypatch):
    _, _, module, *arguments = shlex.split(command, comments=True)
    print(command)
    monkeypatch.setattr("sys.argv", [module, *arguments])
    importlib.import_module(module).main()


class NarrowStem(nn.Module):
    @nn.compact
    def __call__(self, x, mode):
        return Conv(8, 5, stride=4, colour=RGB, norm=EPSILON, name="conv1")(x, mode)


def narrow_resnet():
    """ResNet-18's stages with one block each, an eighth as wide."""
    real = ARCHITECTURES["resnet18"]
    stem, *layers = real.trunk
    stem = replace(stem, module=NarrowStem())
    narrow = (replace(s, module=s.module.clone(count=1, width=s.module.width // 8)) for s in layers)
    return replace(real, trunk=(stem, *narrow))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder with the files that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("DATA", "my-masses", "new-masses")):
        numbers = np.arange(40 if name == "DATA" else 8)
        images = np.random.default_rng(seed).integers(0, 256, (len(numbers), 64, 64))
        patients, split = [f"{name}{n}" for n in numbers], np.where(numbers < 32, "train", "test")
        tiny.write_manifest(Path(name), images, numbers % 2, patients, split=split)
    for n, file in enumerate(sorted(Path("my-masses").glob("*.png"))):
        (folder := Path("by-class", ("benign", "malignant")[n % 2])).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(file, folder / f"P_{n}_CC.png")
    tables = downloads.invent_cbis_tables(tmp_path / "tables", patients=6)
    downloads.build_cbis(tmp_path / "CBIS-DDSM", tables, "uid", distinct=True)
    downloads.build_vindr(tmp_path / "vindr")
    exports.build_collections(tmp_path)

    stem, *layers = narrow_resnet().trunk
    renamed = (replace(layer, name=layer.name.replace("layer", "stage")) for layer in layers)
    convnext = "timm/convnext_tiny.fb_in22k"
    monkeypatch.setitem(ARCHITECTURES, convnext, replace(narrow_resnet(), trunk=(stem, *renamed)))
    monkeypatch.setattr("mammojax.models.network.SHIPPED", {*SHIPPED, convnext})

    def pretrained(name, source, needed):
        shapes = pretrained_shapes(ARCHITECTURES[name])
        return random_weights({path: shapes[path] for path in needed}, seed=0)

    monkeypatch.setattr("mammojax.training.model.load_pretrained", pretrained)
    monkeypatch.setitem(ARCHITECTURES, "resnet18", narrow_resnet())
    monkeypatch.setattr(
        "mammojax.data.phantoms.Phantoms", lambda n: Phantoms(16 if n == 200 else n)
    )


def test_the_quick_commands(home, monkeypatch):
    for command in commands():
        if not LONG.search(command) and not APART.search(command):
            run(command, monkeypatch)
    reports = {path.parent.name for path in Path("runs").glob("*/report.html")}
    assert reports == {"mine", "cbis", "public", "adapted", "sites", "by-class"}
    assert len(pd.read_csv("scores.csv")) == len(list(Path("maps").iterdir())) == 8
    for name in ("export", "inbreast", "bcdr", "cesm", "embed", "mini-ddsm", "vindr"):
        rois = pd.read_csv(f"rois/{name}/rois.csv")
        assert (rois["label"].tolist(), rois["patient"].nunique()) == (["benign", "malignant"], 2)


def test_five_commands_give_the_papers_tables_and_figures(home, monkeypatch):
    rng, numbers = np.random.default_rng(9), np.arange(40)
    patients, birads = [f"h{n}" for n in numbers], rng.choice(["3", "4a", "BI-RADS 5"], 40)
    images = rng.integers(0, 256, (40, 64, 64))
    tiny.write_manifest(Path("hospital"), images, numbers % 2, patients, birads=birads)
    rival = pd.read_csv("hospital/manifest.csv").rename(columns={"image": "roi"})
    rival.assign(score=rng.random(40)).to_csv("rival.csv", index=False)
    assert len(commands([PAPER])) == 5
    for command in commands([PAPER]):
        run(command, monkeypatch)
    named = re.findall(r"`(\w+/(?:tables|figures)/\w+)`", PAPER.read_text("utf-8"))
    assert len(named) > 15
    assert not [name for name in named if not list(Path("paper").glob(f"{name}.*"))]
    roles = pd.read_csv("paper/adapted/tables/adaptation.csv")["role"]
    assert roles.tolist() == ["Adapted", "Unadapted", "Trained here alone"]
    assert "developed" not in Path("paper/adapted/report.html").read_text("utf-8")


def test_the_long_commands_have_a_plan(home, monkeypatch, capsys):
    long = list(filter(LONG.search, commands()))
    for command in long:
        run(f"{command.partition('#')[0]} --dry_run --config.plan.memory_gb=100", monkeypatch)
    assert capsys.readouterr().out.count("In all about") == len(long) > 5


@pytest.mark.full
def test_the_best_recipe_needs_no_descriptors(home, monkeypatch):
    (command,) = (each for each in commands() if "best.py " in each)
    run(f"{command.partition('#')[0]} --only='*64 px'", monkeypatch)
    images = mammojax.read_rois("new-masses").pixels
    scores = mammojax.load_model("runs/best", "ConvNeXt 64 px").score(images)
    assert len(set(scores)) == len(images)


def test_the_commands_that_measure_name_files_that_exist():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    files = re.findall(r"(?<![\w/])tests/[\w/.]*\w", text)
    files += [f"benchmarks/{name}.py" for name in re.findall(r"-m benchmarks\.(\w+)", text)]
    assert files and not [file for file in files if not (ROOT / file).exists()]


def test_the_conversion(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MAMMOJAX_CACHE", "cache")
    (command,) = (each for each in commands() if "mammojax.convert" in each)
    shutil.copy(shared / "weights/googlenet-bvlc.onnx", command.split()[-1])
    run(command, monkeypatch)
    Path("cache/weights/googlenet.safetensors").unlink()
    assert reference_examples(lambda source: "convert_weights" in source) == 1


def reference_examples(wanted):
    """Runs those of docs/reference.md in turn, checks what they print, and counts them."""
    text = "\n".join(blocks(ROOT / "docs/reference.md", "pycon"))
    test = doctest.DocTestParser().get_doctest(text, {"mammojax": mammojax}, "reference", None, 0)
    test.examples = [example for example in test.examples if wanted(example.source)]
    failed, attempted = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test)
    assert not failed
    return attempted


def test_the_references_examples(home):
    for name in ("my-masses", "new-masses"):
        shutil.rmtree(name)
    assert reference_examples(lambda source: "convert_weights" not in source) > 30
    assert mammojax.load_results("runs/mine").synthetic


def test_the_tutorial(home, monkeypatch):
    """With a sixth of the patients, and smaller pictures. `make tutorial` runs it as it is."""

    def fewer(write, folder, patients, size, **rest):
        return write(folder, patients // 6, size=64, **rest)

    monkeypatch.setattr(
        mammojax, "write_phantoms", functools.partial(fewer, mammojax.write_phantoms)
    )
    matplotlib.use("agg")
    cells = json.loads((ROOT / "docs/tutorial.ipynb").read_bytes())["cells"]
    names = {}
    for cell in (each for each in cells if each["cell_type"] == "code"):
        assert cell["outputs"], "run `make tutorial`"
        exec("".join(cell["source"]), names)
    names["plt"].close("all")
    assert names["external"]["synthetic"]
    assert (names["external"]["validation"]["patients"], names["maps"].shape) == (10, (5, 64, 64))


def examples(page, **names):
    for block in blocks(ROOT / f"docs/{page}.md", "python"):
        exec(block, names)
    return names


def test_the_python_examples(home, capsys):
    assert len(examples("prepare")["prepared"].rois) == 36
    assert len(examples("own-data")["examples"]) == 8
    assert len(estimate_study(examples("studies")["get_config"]())) == 2
    assert len(examples("recipes", config=default_config(), grid=grid)["config"].sweep) == 4
    examples("using-models")
    assert re.search(r"\[\S+ +\S+ *\]\n$", capsys.readouterr().out)
    assert 0 < examples("statistics")["summary"]["trials"][0]["metrics"]["Top ten"] <= 10


def test_the_own_idea_as_a_file_and_then_in_a_notebook(home, monkeypatch):
    Path("idea.py").write_text("\n".join(blocks(ROOT / "docs/own-idea.md", "python")[:-1]))
    for command in commands([ROOT / "docs/own-idea.md"]):
        run(command, monkeypatch)
    monkeypatch.setenv("MAMMOJAX_DATA", "DATA")  # so the same workdir serves, and nothing trains
    idea = examples("own-idea")
    assert (idea["summary"]["trials"][0]["replicas"], len(pd.read_csv("scores.csv"))) == (4, 8)
    assert idea["model"].embed(idea["images"], "block").shape == (8, 16)


def test_the_results_page_has_the_verdicts_of_its_tables():
    page = (ROOT / "docs/results.md").read_text("utf-8")
    stated = re.findall(r"^\| (.*?) \| ((?:not )?reproduced|undecided) \|.* (\S+) \(", page, re.M)
    tables = pd.concat(map(pd.read_csv, ROOT.glob("docs/results/*/claims.csv")))
    assert {claim for claim, _, _ in stated} == set(tables["claim"])
    measured = {(row.claim, row.verdict, f"{row.difference:z.3f}") for row in tables.itertuples()}
    assert set(stated) <= measured
