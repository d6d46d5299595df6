"""Sweeps, and the trials that a config stands for."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from mammojax.config.code import OwnCode, own_name
from mammojax.config.defaults import KEYS, default_config
from mammojax.config.keys import assign, check, flatten
from mammojax.config.settings import RESULT_SECTIONS, Settings
from mammojax.errors import UserError, unknown

MAX_TRIALS = 2000
ENSEMBLE = "ensemble"  # the name that the mean of several trials is reported under
# The data are known by their content, not by these keys.
_DATA_SET = ("data.path", "data.patient_pattern", "data.ids_clash", "data.phantom_patients")
Point = dict[str, Any]


def grid(*axes: Mapping[str, Iterable[Any]] | Iterable[Point]) -> tuple[Point, ...]:
    """Every combination of some settings, as the trials for `config.sweep`.

    Args:
        axes: Each is `{key: values}`, or a list of `{key: value}` for keys that change together.
            If those have a `name`, a trial's name is made of them.

    Returns:
        A tuple with one `{key: value}` for each trial. Join two grids with `+`.

    Example:
        >>> trials = mammojax.grid({"model.freeze": ["layer3", "all"], "corrupt.labels": [0, 0.2]})
        >>> len(trials), trials[1]
        (4, {'model.freeze': 'layer3', 'corrupt.labels': 0.2})
    """
    expanded: list[list[Point]] = []
    for axis in axes:
        if isinstance(axis, Mapping):
            expanded += [[{key: value} for value in values] for key, values in axis.items()]
        else:
            expanded.append(list(axis))

    def merge(parts: Sequence[Point]) -> Point:
        point = {key: value for part in parts for key, value in part.items()}
        named = any("name" in part for part in parts)
        return point | ({"name": " ".join(map(_name, parts))} if named else {})

    return tuple(map(merge, itertools.product(*expanded)))


@dataclass(frozen=True, eq=False)
class Trial:
    """One point of a sweep."""

    name: str
    settings: Settings
    varied: Point  # what the point sets, as it is stored

    @property
    def stored(self) -> Point:
        """The keys that decide a replica's result, given the data, as config.json has them."""
        return {
            key: stored_value(value)
            for key, value in self.settings.by_key().items()
            if key.partition(".")[0] in RESULT_SECTIONS and key not in _DATA_SET
        }

    def hashed(self, weights: str, size: int, intensity: str) -> Point:
        """What a replica's key takes from the settings, given what three of them came to.

        Defaults are left out, so that a key added in a later release changes no hash. The user's
        code enters by what it computes, and not by its name.
        """
        defaults, live = default_settings(), self.settings.by_key()
        resolved = self.stored | {"data.intensity": intensity}
        changed = {
            key: "own" if isinstance(live[key], OwnCode) else value
            for key, value in resolved.items()
            if value != defaults[key]
        }
        return changed | {"model.weights": weights, "data.size": size}


def default_settings() -> Point:
    return Trial("", Settings(), {}).stored


def stored_value(value: Any) -> Any:
    """A config's value as JSON holds it: code by its name alone."""
    if isinstance(value, Mapping):
        return {key: stored_value(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return list(map(stored_value, value))
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float):
        return value
    return str(OwnCode(value) if callable(value) or hasattr(value, "stages") else value)


def expand_trials(config: ConfigDict) -> list[Trial]:
    """The sweep's trials, or else the config as its only trial."""
    check(config)
    sweep = () if callable(config.sweep) else config.sweep  # `jobs.with_sweep` calls a function
    if len(sweep) > MAX_TRIALS:
        raise UserError(
            f"The sweep has {len(sweep)} trials, and the limit is {MAX_TRIALS}. Split it into runs."
        )
    base = flatten(config) | {"sweep": ()}
    wrapped: dict[int, OwnCode] = {}

    def trial(name: str, values: Point) -> Trial:
        typed = base | values
        for key, value in typed.items():
            if KEYS[key].metadata.get("code") and not isinstance(value, str | None):
                typed[key] = wrapped.setdefault(id(value), OwnCode(value))
        return Trial(name, Settings.from_keys(typed), {k: stored_value(typed[k]) for k in values})

    points = [(_checked(point), point) for point in sweep]
    trials = [trial(_name(point), values) for values, point in points]
    trials = trials or [trial(config.name or "run", {})]
    names = [trial.name for trial in trials]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"Two trials of the sweep are named {name!r}. Drop or rename one.")
    if config.select.members and not (config.select.folds and config.ensemble):
        raise UserError("select.members needs select.folds and an ensemble. Set both, or unset it.")
    if config.select.folds and len(trials) < 2 and not callable(config.sweep):
        raise UserError("select.folds chooses among the trials of a sweep. Add one, or unset it.")
    if config.select.folds and any(trial.settings.corrupt.pixels != "none" for trial in trials):
        raise UserError(
            "select.folds has no clean ROIs to choose by under corrupt.pixels. Unset one."
        )
    # Both choose for a fold over all its seeds, whose held-out patients must then be the same.
    for key, value in (("select.folds", config.select.folds), ("paper", config.paper)):
        if value and any(trial.settings.split.kind == "halves" for trial in trials):
            raise UserError(
                f"{key} needs the same folds for every seed, and split.kind=halves draws new "
                f"ones. Unset {key}, or use split.kind=cv."
            )
    return trials


def select_trials(trials: Sequence[Trial], patterns: Sequence[str]) -> list[Trial]:
    """The trials whose names match a pattern, in any letter case; all, if there is no pattern."""

    def matches(trial: Trial, pattern: str) -> bool:
        return trial.name == pattern or fnmatchcase(trial.name.lower(), pattern.lower())

    for pattern in patterns:
        if not any(matches(trial, pattern) for trial in trials):
            raise unknown("trial", pattern, (trial.name for trial in trials))
    return [t for t in trials if not patterns or any(matches(t, pattern) for pattern in patterns)]


def ensemble_members(config: ConfigDict, trials: Sequence[Trial]) -> list[str]:
    """The names of the trials that `config.ensemble` averages."""
    if not config.ensemble:
        return []
    members = select_trials(trials, config.ensemble)
    if len(members) < 2 or any(trial.name == ENSEMBLE for trial in trials):
        raise UserError(f"ensemble needs two or more trials, and none may be named {ENSEMBLE!r}.")
    if len({(trial.settings.split, trial.settings.seeds) for trial in members}) > 1:
        raise UserError("The trials of the ensemble differ in split or seeds. Give them the same.")
    return [trial.name for trial in members]


def _checked(point: Point) -> Point:
    """The values that a point of the sweep sets, as their keys' types."""
    if not isinstance(point, Mapping):
        raise UserError(f"Each trial of `sweep` must map keys to values, not be {point!r}.")
    values, config = {key: each for key, each in point.items() if key != "name"}, default_config()
    assign(config, values)
    check(config)
    for key in values.keys() - {*default_settings(), "seeds", "select.folds"}:
        raise UserError(f"{key} is the same for a whole workdir: set it outside the sweep.")
    return {key: value for key, value in flatten(config).items() if key in values}


def _name(point: Point) -> str:
    def shown(value: Any) -> str:
        return own_name(stored_value(value)) or str(value)

    values = " ".join(f"{key.rpartition('.')[2]}={shown(value)}" for key, value in point.items())
    return str(point.get("name", values)).strip() or "base"
