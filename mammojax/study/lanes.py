"""Runs long pieces of work side by side, and stops them all at an error or Ctrl-C."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, as_completed

from mammojax.allocator import HeapThreads
from mammojax.terminal import Advance


def run_in_lanes(work: Sequence[Callable[[Advance], None]], advance: Advance) -> None:
    """Each piece tells `advance` of its progress, which is also where it is stopped."""
    stopping = threading.Event()

    def advance_or_stop(amount: float) -> None:
        if stopping.is_set():
            raise CancelledError
        advance(amount)

    pool = HeapThreads(len(work))
    try:
        for finished in as_completed([pool.submit(piece, advance_or_stop) for piece in work]):
            finished.result()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
