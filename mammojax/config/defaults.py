"""The `ConfigDict` that config files edit, made from the declarations in `settings.py`."""

import os
from dataclasses import Field, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import yaml
from ml_collections import ConfigDict, FieldReference

from mammojax.config.settings import Inherited, Settings

# So that `print(config)` shows these defaults as the text that they are.
yaml.add_representer(Inherited, lambda dumper, text: dumper.represent_str(str(text)))

KEYS: dict[str, Field[Any]] = {}
for _outer in fields(Settings):
    if is_dataclass(_outer.type):
        KEYS |= {f"{_outer.name}.{inner.name}": inner for inner in fields(_outer.type)}
    else:
        KEYS[_outer.name] = _outer


def default_config() -> ConfigDict:
    """A config with every key at its default, for you to edit.

    docs/configs.md lists the keys. Setting a key that does not exist is an error.

    Returns:
        An `ml_collections.ConfigDict`.

    Example:
        >>> config = mammojax.default_config()
        >>> config.model.name = "resnet18"
        >>> config.split.folds
        4
    """
    config = ConfigDict()
    for key, declared in KEYS.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict()
        kinds = _kinds(declared.type)
        kind: Any = object if declared.metadata.get("code") or len(kinds) > 1 else kinds[0]
        if kind is str and isinstance(declared.default, Inherited):
            kind = (str,)  # a field of type `str` would turn the default into plain text
        (config[section] if section else config)[name] = FieldReference(declared.default, kind)
    config.data.path = os.environ.get("MAMMOJAX_DATA") or None
    return config.lock()


def text_type(key: str) -> type:
    """What text on the command line is read as: the first type that the key is declared with."""
    return str if KEYS[key].metadata.get("code") else _kinds(KEYS[key].type)[0]


def choices(key: str) -> tuple[Any, ...]:
    """The only values that a key takes; none if it takes any."""
    literals = (each for each in _alternatives(KEYS[key].type) if get_origin(each) is Literal)
    return tuple(value for literal in literals for value in get_args(literal))


def _alternatives(annotation: Any) -> list[Any]:
    union = get_origin(annotation) in (Union, UnionType)
    return [each for each in (get_args(annotation) if union else [annotation]) if each != NoneType]


def _kinds(annotation: Any) -> list[type]:
    return [
        type(get_args(each)[0]) if get_origin(each) is Literal else get_origin(each) or each
        for each in _alternatives(annotation)
    ]
