"""Reading, setting and checking a config by dotted keys."""

import ast
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from mammojax.config.defaults import default_config
from mammojax.errors import UserError, unknown

_CHOICES: dict[str, tuple[Any, ...]] = {
    "paper": ("", "samala", "tsochatzidis"),
    "model.dense": ("keep", "replace"),
    "split.kind": ("cv", "holdout", "train_cv", "column"),
    "train.stop": ("never", "plateau", "early"),
    "train.schedule": ("constant", "cosine"),
    "train.loss": ("cross_entropy", "generalised"),
    "train.precision": ("float32", "bfloat16"),
    "corrupt.pixels": ("none", "fixed", "random"),
    "eval.views": (1, 8),
    "checkpoint.keep": ("all", "none"),
}
_RANGES: dict[str, tuple[float, float]] = {
    "seeds": (1, 1000),
    "data.size": (8, 2048),
    "data.phantom_patients": (4, 100_000),
    "data.train_fraction": (0.001, 1),
    "split.folds": (2, 1000),
    "split.seed": (0, 2**32),
    "split.validation": (0.01, 0.9),
    "train.epochs": (1, 100_000),
    "train.patience": (1, 100_000),
    "train.batch_size": (1, 65_536),
    "train.learning_rate": (0, math.inf),
    "corrupt.labels": (0, 1),
    "select.folds": (2, 100),
    "checkpoint.minutes": (0, math.inf),
    "plan.memory_gb": (0, math.inf),
    "plan.cut": (0, math.inf),
    "plan.width": (1, math.inf),
    "plan.cache_gb": (0, math.inf),
}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _texts(text: str) -> tuple[str, ...]:
    """`a,b` or `("a", "b")`."""
    items = ast.literal_eval(text) if text.startswith(("(", "[")) else text.split(",")
    return (items,) if isinstance(items, str) else tuple(filter(None, items))


_PARSERS: dict[type, tuple[Callable[[str], Any], str]] = {
    bool: (lambda text: _TRUTHS[text.lower()], "True or False"),
    int: (int, "a whole number"),
    float: (float, "a number"),
    str: (str, "text"),
    tuple: (_texts, "a list such as a,b"),
}


def flatten(config: ConfigDict) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        below = flatten(value) if isinstance(value, ConfigDict) else None
        flat |= {key: value} if below is None else {f"{key}.{k}": v for k, v in below.items()}
    return flat


def assign(config: ConfigDict, values: Mapping[str, Any]) -> None:
    """Sets dotted keys. Text is read as the key's type, as on the command line."""
    defaults = flatten(default_config())
    for key, value in values.items():
        if key not in defaults:
            raise unknown("config key", key, defaults)
        section, _, field = key.rpartition(".")
        owner = config[section] if section else config
        parse, expected = _PARSERS[owner.get_type(field)]
        optional = defaults[key] is None or key == "data.path"
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        try:
            if optional and value in (None, "", "None"):
                owner[field] = None
            elif value is None:
                raise TypeError(key)
            else:
                owner[field] = parse(value) if isinstance(value, str) else value
        except (TypeError, ValueError, KeyError, SyntaxError) as error:
            raise UserError(f"{key} must be {expected}, not {value!r}.") from error


def check(config: ConfigDict) -> None:
    """Refuses unknown keys, and values outside a key's choices or range."""
    defaults = flatten(default_config())
    for key, value in flatten(config).items():
        if key not in defaults:
            raise unknown("config key", key, defaults)
        if value is None:
            continue
        if key in _CHOICES and value not in _CHOICES[key]:
            raise unknown(key, value, map(str, _CHOICES[key]))
        if key in _RANGES and not (
            math.isfinite(value) and _RANGES[key][0] <= value <= _RANGES[key][1]
        ):
            raise UserError(f"{key} is {value}. Give a value from %g to %g." % _RANGES[key])
