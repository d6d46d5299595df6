"""Finds and runs config files. The command and Python share this loader."""

import importlib
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from ml_collections import ConfigDict

from mammojax.config.keys import assign, check, flatten
from mammojax.config.settings import Inherited
from mammojax.errors import UserError, unknown
from mammojax.storage import digest

type Config = ConfigDict | str | Path
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the shipped files inside the package; a clone has them beside it.
_SHIPPED = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent
_HELPERS: list[str] = []  # the modules that the last config imported from its folder


def load_config(file: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Runs a config file, and returns the config of its `get_config()`.

    Args:
        file: Your own file, or a shipped one such as `configs/auto.py`, which is found from any
            folder. Text after a colon, as in `configs/auto.py:full`, is passed to `get_config`.
        overrides: New values by key, as `--config.KEY=VALUE` gives them. For a key that the sweep
            varies, only the trials with that value are kept.

    Example:
        >>> config = mammojax.load_config("configs/quickstart.py", {"train.epochs": 8})
        >>> config.model.name, config.train.epochs
        ('resnet18', 8)
    """
    stem, separator, variant = str(file).partition(".py:")
    path = _find(f"{stem}.py" if separator else stem)
    try:
        with _helpers_beside(path):
            get_config = _run(path).get("get_config")
            config = get_config and (get_config(variant) if variant else get_config())
    except UserError:
        raise
    except Exception as error:  # the user's own code may raise anything
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"{place}: {' '.join(str(error).split())}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path} must define get_config(), which returns default_config() edited.")
    word = variant if variant.replace("_", "").isalnum() else ""  # a path is not for the report
    config.name = config.name or "-".join(filter(None, (path.stem, word)))
    before = flatten(config)
    if "model.weights" in (overrides or {}) and isinstance(config.model.name, str):
        config.model.name = Inherited(config.model.name)  # an earlier run fits only its own
    assign(config, overrides or {})
    for key in () if callable(config.sweep) else overrides or {}:
        config.sweep = _narrowed(config.sweep, key, before[key], flatten(config)[key])
    check(config)
    return config


def as_config(config: Config) -> ConfigDict:
    return config if isinstance(config, ConfigDict) else load_config(config)


def _run(path: Path) -> dict[str, Any]:
    """The file's globals. It stays in `sys.modules`, where dataclasses and Flax look for it."""
    module = ModuleType(f"_config_{digest(str(path.absolute()))}")
    sys.modules[module.__name__] = module
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return vars(module)


@contextmanager
def _helpers_beside(path: Path) -> Iterator[None]:
    """Lets a config import files from its own folder, as they are now.

    Python would reuse a module from an earlier load, or its bytecode after a quick edit.
    """
    folder = path.absolute().parent
    for name in _HELPERS:
        sys.modules.pop(name, None)
    known, writes = set(sys.modules), sys.dont_write_bytecode
    importlib.invalidate_caches()
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = writes
        _HELPERS[:] = [name for name in sys.modules.keys() - known if _lies_in(folder, name, known)]


def _lies_in(folder: Path, name: str, known: set[str]) -> bool:
    top, file = name.partition(".")[0], getattr(sys.modules[name], "__file__", None) or ""
    return top not in known and (
        Path(file) == folder / f"{top}.py" or folder / top in Path(file).parents
    )


def _find(name: str) -> Path:
    for path in (Path(name).expanduser(), _SHIPPED / name):
        if path.is_file():
            return path
    shipped = [p for kind in ("configs", "experiments") for p in (_SHIPPED / kind).glob("*.py")]
    raise unknown("config file", name, sorted(p.relative_to(_SHIPPED).as_posix() for p in shipped))


def _narrowed(
    sweep: tuple[dict[str, Any], ...], key: str, base: Any, value: Any
) -> tuple[Any, ...]:
    if key == "name" or not any(key in point for point in sweep):
        return sweep
    kept = tuple(point for point in sweep if point.get(key, base) == value)
    if not kept:
        swept = ", ".join(dict.fromkeys(str(point.get(key, base)) for point in sweep))
        raise UserError(f"The study sweeps {key} over {swept}. Give one of those, not {value}.")
    return kept
