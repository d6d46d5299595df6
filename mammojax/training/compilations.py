"""JAX's cache of compiled programs, switched on for the length of a run."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from mammojax.storage import cache_folder

_DAMAGED = r"Error reading persistent compilation cache entry for '(\w+)'"


@contextmanager
def kept_compilations(quick_ones: bool = False) -> Iterator[None]:
    """Keeps compiled programs between runs, unless the user has a cache of their own for that.

    `quick_ones` also keeps those that compile in an instant, for work that is itself brief.
    """
    folder = cache_folder("compiled")
    if jax.config.values["jax_compilation_cache_dir"] not in (None, "", str(folder)):
        yield
        return
    options = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": 2**30,
        "jax_persistent_cache_min_compile_time_secs": 0.0 if quick_ones else 0.1,
    }
    before = {name: jax.config.values[name] for name in options}
    caught: list[warnings.WarningMessage] = []
    _configure(options)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", _DAMAGED)
            warnings.filterwarnings("ignore", "Error writing persistent compilation")  # a full disk
            yield
    finally:
        _configure(before)
        for each in caught:
            # JAX warns of a damaged entry and compiles again, but never overwrites it.
            if damaged := re.match(_DAMAGED, str(each.message)):
                for entry in folder.glob(f"{damaged[1]}-*"):
                    entry.unlink(missing_ok=True)
            else:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def _configure(options: dict[str, Any]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
