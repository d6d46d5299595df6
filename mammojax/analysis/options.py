"""What a user may ask of a report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from typing import Any

import numpy as np

from mammojax.errors import UserError
from mammojax.results import Results

Metric = Callable[[np.ndarray, np.ndarray], float]  # of one replica's labels and scores


@dataclass(frozen=True)
class Options:
    readers: Sequence[str] = ()  # Columns of radiologists' ratings.
    sensitivity: float = 0.9  # What a fitted threshold aims for.
    threshold: float | None = None  # The user's own, in place of any other.
    show: Sequence[str] = ()  # Columns whose values are printed whatever they look like.
    metrics: Mapping[str, Metric] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 < self.sensitivity <= 1:
            raise UserError(f"The sensitivity is {self.sensitivity:g}. Give a share, such as 0.9.")
        if self.threshold is not None and not isfinite(self.threshold):
            raise UserError(f"The threshold is {self.threshold}. Give a score, such as 0.3.")
        for name in ("readers", "show"):
            if isinstance(columns := getattr(self, name), str):
                object.__setattr__(self, name, (columns,))

    def updated(self, **given: Any) -> Options:
        """With the values that are not None. A sensitivity replaces an earlier threshold."""
        given = {name: value for name, value in given.items() if value is not None}
        if "sensitivity" in given and "threshold" in given:
            raise UserError("The threshold determines the sensitivity. Give only one of the two.")
        if "sensitivity" in given:
            given["threshold"] = None
        return replace(self, **given)


def stored_options(results: Results) -> Options:
    """The `report` section of the run's config."""
    section = results.config.get("config", {}).get("report", {})
    return Options(**{name: section[name] for name in section.keys() & Options.__annotations__})
