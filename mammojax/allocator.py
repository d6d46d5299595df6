"""Settings of glibc's allocator that make training fast. They hold during a run only."""

import ctypes
import mmap
import os
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from mammojax import machine

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
if _LIBC is not None:
    _LIBC.malloc.restype = _LIBC.sbrk.restype = ctypes.c_void_p
_MADV_HUGEPAGE = 14  # mmap lacks the name where Python was built against an old glibc
# By their numbers in malloc.h: the value during a run, and glibc's default.
_OPTIONS = {
    -1: (-1, 128 * 1024),  # M_TRIM_THRESHOLD
    -4: (0, 65536),  # M_MMAP_MAX
    -8: (1, 0),  # M_ARENA_MAX, which holds best if set before any thread starts
}
_handovers = 0  # how often `HeapThreads` may try another thread
_users = 0  # of `reused_memory`, the last of which restores the settings


def accelerator_expected() -> bool:
    """Told without starting JAX. With one, a single arena would only hold the compiler up."""
    return find_spec("jax_plugins") is not None and os.environ.get("JAX_PLATFORMS") != "cpu"


@contextmanager
def reused_memory() -> Iterator[None]:
    """Makes glibc keep freed memory, on huge pages.

    XLA frees and maps its large buffers at every step, and the page faults cost more than the
    arithmetic.
    """
    global _handovers, _users
    if _LIBC is None or accelerator_expected():
        yield
        return
    for option, (value, _) in _OPTIONS.items():
        _LIBC.mallopt(option, value)
    if _uses_the_heap() and _arenas_exist():
        import jax

        _handovers = 16 * (os.cpu_count() or 1)  # twice as many as glibc makes arenas
        # XLA's own threads would take their buffers from those. This holds if JAX has yet to start.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    # The heap grows by address space alone, and what is later taken from it has huge pages.
    size = ctypes.c_size_t(machine.memory() // 2)
    if start := _LIBC.malloc(size):
        _LIBC.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), size, _MADV_HUGEPAGE)
        _LIBC.free(ctypes.c_void_p(start))
    _users += 1
    try:
        yield
    finally:
        _users -= 1
        if not _users:
            for option, (_, default) in _OPTIONS.items():
                _LIBC.mallopt(option, default)
            _LIBC.malloc_trim(ctypes.c_size_t(0))


class HeapThreads(ThreadPoolExecutor):
    """A pool for large steps, whose buffers `reused_memory` keeps in any process.

    Where threads ran before the run, as in Jupyter, glibc deals new ones to its arenas in turn.
    All but the first map every large buffer anew, whatever the settings. So work is handed on from
    thread to thread, until one has the first arena: the heap.
    """

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(_on_the_heap, partial(function, *args, **kwargs), _handovers)


def _on_the_heap(work: Callable[[], Any], handovers: int) -> Any:
    if not handovers or _uses_the_heap():
        return work()
    with ThreadPoolExecutor(1) as another:
        return another.submit(_on_the_heap, work, handovers - 1).result()


def _uses_the_heap() -> bool:
    assert _LIBC is not None
    address = _LIBC.malloc(ctypes.c_size_t(2**13))  # too large for a thread's own cache
    _LIBC.free(ctypes.c_void_p(address))
    return address < _LIBC.sbrk(ctypes.c_ssize_t(0))


def _arenas_exist() -> bool:
    """Of two new threads in a row, at most one gets the first of several arenas."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        return not all(pool.submit(_uses_the_heap).result() for pool in (first, second))


def release_freed_memory() -> None:
    """Hands back the gaps in the heap, before work of another shape begins. Its end stays."""
    if _LIBC is not None:
        _LIBC.malloc_trim(ctypes.c_size_t(machine.memory()))
