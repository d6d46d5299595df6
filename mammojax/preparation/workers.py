"""Runs jobs on all cores, and outlives a decoder that takes its process down."""

import importlib
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait

import loky

EARLY_WORKERS = 4  # So many are started before the size of the job is known.


def default_workers() -> int:
    """The cores that this process may use, within a container's or a scheduler's limits."""
    return loky.cpu_count()


def warm_up(workers: int, modules: Iterable[str]) -> None:
    """Starts the processes and has them import `modules`, while the caller does its own setup."""
    for _ in range(workers):
        _pool(workers).submit(_import_all, tuple(modules))


def _import_all(modules: tuple[str, ...]) -> None:
    for module in modules:
        importlib.import_module(module)


def _pool(workers: int) -> loky.ProcessPoolExecutor:
    return loky.get_reusable_executor(workers, env={"OPENBLAS_NUM_THREADS": "1"})


def run_tasks[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], workers: int
) -> Generator[tuple[Task, Result | None]]:
    """Yields each task with its result as it finishes, or with None if it ends its process.

    Processes, because the JPEG 2000 and RLE decoders hold Python's global lock. Loky's, because
    they are safe beside JAX and need no `__main__` guard in the caller's script.
    """
    waiting = deque(tasks)
    suspects: deque[Task] = deque()  # Under way when a process died. Each is tried again alone.
    while waiting or suspects:
        alone = bool(suspects)
        queue, limit = (suspects, 1) if alone else (waiting, 3 * workers)
        pool = _pool(workers)
        running: dict[Future[Result], Task] = {}
        try:
            while queue or running:
                while queue and len(running) < limit:
                    future = pool.submit(function, queue[0])
                    running[future] = queue.popleft()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    result = future.result()
                    yield running.pop(future), result
        except loky.BrokenProcessPool:
            if alone:
                yield from ((task, None) for task in running.values())
            else:
                suspects.extend(running.values())
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
