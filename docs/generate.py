"""Writes the pages that come from the code: `python docs/generate.py`, or `make docs`.

configs.md comes from the comments in mammojax/config/settings.py, and reference.md from the
docstrings of the public names.
"""

import inspect
import re
from pathlib import Path
from textwrap import dedent
from typing import Any

import mammojax
from mammojax.config import settings
from mammojax.inference.ensemble import Ensemble

CONFIGS = """\
# Config keys

Change any setting of a run on the command line, as `--config.KEY=VALUE`:

```sh
python -m mammojax.run --config=configs/quickstart.py --config.train.epochs=8 --dry_run
```

To keep your changes, [write a config file](studies.md#writing-a-study). The keys of `plan` and
`checkpoint` change no result beyond rounding. The [glossary](glossary.md) explains the terms.
"""
REFERENCE = """\
# Python reference

Everything that the commands do is also a function of the package. For a first look, take the
[tutorial](tutorial.ipynb).

```python
import mammojax
```

The examples run from top to bottom in an empty folder, on synthetic phantoms. Two need a file of
yours: `prepare_rois` an annotation tool's export, and `convert_weights` a weight file.
"""
NOTICE = "<!-- Written by docs/generate.py: edit its sources, and run `make docs`. -->\n"


def public_names() -> dict[str, Any]:
    names = {}
    for name in mammojax.__all__:
        names[name] = getattr(mammojax, name)
        if name == "load_model":
            names |= {f"model.{m}": getattr(Ensemble, m) for m in ("score", "embed", "saliency")}
    return names


def parameters(thing: Any) -> list[inspect.Parameter]:
    if thing is mammojax.UserError:
        return []
    return [each for each in inspect.signature(thing).parameters.values() if each.name != "self"]


def sections(thing: Any) -> dict[str, str]:
    """A docstring's `Args`, `Returns` and `Example`, and under "" the text before them."""
    parts = ["", *re.split(r"^(Args|Returns|Example):\n", inspect.getdoc(thing), flags=re.M)]
    return {name: dedent(text).strip() for name, text in zip(parts[::2], parts[1::2], strict=True)}


def arguments(thing: Any) -> dict[str, str]:
    return dict(re.findall(r"^([\w, ]+): (.*(?:\n .*)*)", sections(thing).get("Args", ""), re.M))


def reference_page() -> str:
    names = public_names()
    index = [
        (f"[`{name}`](#{name.lower().replace('.', '')})", sections(thing)[""].splitlines()[0])
        for name, thing in names.items()
    ]
    parts = [REFERENCE, _table(("Name", "What it does"), index)]
    for name, thing in names.items():
        text = sections(thing)
        parts += [f"## {name}\n", f"`{name}{_signature(thing)}`\n", _linked(text[""]) + "\n"]
        if rows := [(re.sub(r"\w+", r"`\g<0>`", a), b) for a, b in arguments(thing).items()]:
            parts.append(_table(("Argument", "Meaning"), rows))
        if "Returns" in text:
            parts.append(f"**Returns:** {_linked(text['Returns'])}\n")
        parts.append(f"```pycon\n{text['Example']}\n```\n")
    return "\n".join([*parts, NOTICE])


def configs_page() -> str:
    meanings = {
        f"{section.lower()}.{key}".lstrip("."): comment.replace("# ", "")
        for section, body in re.findall(
            r"class (\w*)Settings:(.*?)(?=\n@|\Z)", inspect.getsource(settings), re.DOTALL
        )
        for comment, key in re.findall(r"((?:^ +# .*\n)+) +(\w+):", body, re.M)
    }
    groups: dict[str, list[tuple[str, ...]]] = {}
    for key, value in settings.Settings().by_key().items():
        default = "unset" if value in (None, "", ()) else f"`{value}`"
        title = key.partition(".")[0] if "." in key else "The whole run"
        groups.setdefault(title, []).append((f"`{key}`", default, meanings[key]))
    header = "Key", "Default", "Meaning"
    tables = (f"## {title}\n\n{_table(header, rows)}" for title, rows in groups.items())
    return "\n".join([CONFIGS, *tables, NOTICE])


def _signature(thing: Any) -> str:
    plain = [each.replace(annotation=each.empty) for each in parameters(thing)]
    return "" if thing is mammojax.UserError else str(inspect.Signature(plain))


def _linked(text: str) -> str:
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", text)


def _table(header: tuple[str, ...], rows: list[Any]) -> str:
    lines = ["| " + " | ".join(" ".join(cell.split()) for cell in row) + " |" for row in rows]
    return _linked("\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines, ""]))


PAGES = {"configs.md": configs_page, "reference.md": reference_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page(), encoding="utf-8")
