"""The compiled parts of scoring: one for each stage and shape, whichever member asks for it."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax

from mammojax import machine
from mammojax.models.ops.backend import compile_network, plain_operations
from mammojax.models.stages import Stage
from mammojax.models.traces import kept_trace
from mammojax.training.compilations import kept_compilations
from mammojax.training.step import Call

_MOST_COMPILERS = 4
_PREPARING = threading.Lock()  # JAX's cache is switched on for the whole process
_programs: dict[Hashable, tuple[Any, Future[Any]]] = {}  # the output's shape, and the program


@contextmanager
def preparing() -> Iterator[tuple[Call, Call]]:
    """Gives two `call`s: one for a rehearsal within this block, and one for the work after it.

    The first computes only shapes, while the parts that it meets compile side by side.
    """
    setting = jax.default_backend(), plain_operations.value, jax.config.values["jax_enable_x64"]

    def rehearse(part: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
        key = setting, part, static, _shapes(arguments)
        if key not in _programs or _failed(_programs[key][1]):
            traced = _trace(part, static, arguments, setting)
            _programs[key] = traced.out_info, compilers.submit(traced.lower().compile)
        return _programs[key][0]

    def run(part: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
        return _programs[setting, part, static, _shapes(arguments)][1].result()(*arguments)

    compilers = ThreadPoolExecutor(min(machine.cores(), _MOST_COMPILERS))
    with _PREPARING, kept_compilations(quick_ones=True), compilers:
        yield (
            lambda part, *static: partial(rehearse, part, static),
            lambda part, *static: partial(run, part, static),
        )


def _trace(part: Callable[..., Any], static: tuple[Any, ...], arguments: Any, setting: Any) -> Any:
    """Tracing a stage takes longer than scoring an ROI, so the package's own are read back."""
    function = partial(part, *static)
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arguments)
    names = [each.description if isinstance(each, Stage) else str(each) for each in static]
    if all(names):
        key = setting, part.__name__, names, str(shapes)
        export = jax.export.export(jax.jit(function))
        stored = kept_trace(key, lambda: bytes(export(*shapes).serialize()))
        function = partial(jax.export.deserialize(bytearray(stored)).call)
    return compile_network(function).trace(*shapes)


def _shapes(arguments: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def _failed(program: Future[Any]) -> bool:
    return program.exception() is not None if program.done() else False
