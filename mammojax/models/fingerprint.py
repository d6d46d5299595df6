"""Knows code by what it computes, however it was written down or loaded."""

import functools
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax

from mammojax.models.ops.backend import plain_operations
from mammojax.storage import digest

_SAMPLES = 16


@dataclass(frozen=True)
class Code:
    """A function or module. Two are equal if they compute the same."""

    value: Any = field(compare=False, repr=False)
    digest: str  # of the program that it traces to, or the name of what ships
    sample: Callable[[], list[float]] | None = field(default=None, compare=False, repr=False)

    def record(self) -> dict[str, Any]:
        """What a workdir keeps, for `matches`."""
        assert self.sample
        return {"program": self.digest, "libraries": libraries(), "sample": self.sample()}

    def matches(self, record: dict[str, Any]) -> bool:
        """Other libraries may trace the same code to another program. Then its outputs decide."""
        if record["program"] == self.digest or record["libraries"] == libraries():
            return record["program"] == self.digest
        assert self.sample
        ours, theirs = np.array(self.sample()), np.array(record["sample"])
        return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-3, 1e-4 * theirs[0])


def fingerprint(
    value: Any, uses: Callable[[], Any], sampled: Callable[[], Any] | None = None
) -> Code:
    """`uses` calls the code in every way that a run will, on inputs made by `example`.

    Its program holds every helper function, constant and table that the code reads, and no
    comment, name or path. `sampled` is a part of it that is quicker to run.
    """

    @functools.cache
    def sample() -> list[float]:
        with plain_operations(True), jax.numpy_dtype_promotion("standard"):
            leaves = jax.tree.leaves((sampled or jax.jit(uses))())
        values = np.nan_to_num(np.concatenate([np.ravel(leaf).astype(float) for leaf in leaves]))
        spread = values[np.linspace(0, len(values) - 1, _SAMPLES, dtype=int)]
        return [float(np.abs(values).mean()), *spread.tolist()]

    with plain_operations(True), jax.numpy_dtype_promotion("standard"), _embedded_constants():
        traced = jax.jit(uses).trace()
        program = traced.lower(lowering_platforms=("cpu",)).as_text()
    numbers: dict[str, int] = {}
    program = re.sub(
        r"@[\w\"<>.]+", lambda f: f"@{numbers.setdefault(f[0], len(numbers))}", program
    )
    # What a callback does in Python is no part of the program.
    outputs = [f"{number:.4g}" for number in sample()] if _calls_python(traced.jaxpr) else []
    return Code(value, digest(program, outputs), sample)


def example(*shape: int) -> jax.Array:
    """Fixed values from -1 to 1 with no pattern that a layer could be blind to."""
    return jnp.sin(2.4 * (jnp.arange(math.prod(shape), dtype=jnp.float32) % 1009) + 1).reshape(
        shape
    )


@functools.cache
def libraries() -> str:
    """Stands for all that turns code into a program: JAX, Flax, optax, and the layers here."""
    sources = [file.read_text("utf-8") for file in sorted(Path(__file__).parent.rglob("*.py"))]
    return digest(jax.__version__, flax.__version__, optax.__version__, sources)


@contextmanager
def _embedded_constants() -> Iterator[None]:
    """JAX would turn a large table into an argument, and leave its values out of the program."""
    name = "jax_embedded_constants_max_bytes"
    before = jax.config.values[name]
    jax.config.update(name, -1)
    try:
        yield
    finally:
        jax.config.update(name, before)


def _calls_python(jaxpr: Any) -> bool:
    return bool(re.search(r"(pure|io)_callback", str(jaxpr)))
