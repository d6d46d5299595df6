"""Rules for the code and docs as a whole."""

import ast
import re
from pathlib import Path

import pytest

from docs import generate

ROOT = Path(__file__).parents[1]
# A part may import itself and those before it.
ORDER = [
    *("machine", "allocator", "errors", "storage", "terminal", "randomness", "auc", "command"),
    *("config", "data", "preparation", "models", "training", "results", "analysis", "figures"),
    *(
        "study",
        "inference",
        "convert",
        "inspect_checkpoint",
        "predict",
        "prepare",
        "report",
        "run",
        "validate",
    ),
]


def test_imports_run_one_way():
    for file in set((ROOT / "mammojax").rglob("*.py")) - {ROOT / "mammojax/__init__.py"}:
        part = file.relative_to(ROOT).with_suffix("").parts[1]
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("mammojax."):
                imported = node.module.split(".")[1]
                assert ORDER.index(imported) <= ORDER.index(part), f"{file} imports {node.module}"


@pytest.mark.parametrize(
    "page",
    [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("docs/*.ipynb")],
    ids=lambda p: p.name,
)
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles}, file


@pytest.mark.parametrize("file", generate.PAGES)
def test_the_generated_pages_are_current(file):
    page = (ROOT / "docs" / file).read_text(encoding="utf-8")
    assert page == generate.PAGES[file](), "run `make docs`"


def test_each_public_name_explains_every_argument():
    for name, thing in generate.public_names().items():
        explained = ", ".join(generate.arguments(thing)).split(", ")
        assert set(explained) - {""} == {each.name for each in generate.parameters(thing)}, name
