"""Timing, and the machine that it happens on."""

import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from os import environ, execve, wait4
from pathlib import Path
from typing import NamedTuple

import psutil

from mammojax.allocator import accelerator_expected

# What `reused_memory` does for our process, for the peers' processes.
_ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
}
_LONG_ENOUGH = 3.0  # seconds
_MOST_WARM_UPS, _NO_GROWTH = 10, 16e6  # turns, and bytes


class Process(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def restart_with_allocator_settings(module: str) -> None:
    """For sides that share a process. The settings must be there before its first thread."""
    if not accelerator_expected() and not _ALLOCATOR.items() <= environ.items():
        execve(sys.executable, [sys.executable, "-m", module, *sys.argv[1:]], environ | _ALLOCATOR)


def in_turn(sides: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Median seconds of each side, in turn. A side waits for its result.

    A side's first turn is a warm-up, as is any in which the heap still grows: that costs as much
    as a step, and ends within the first ten. A side with long turns gets fewer than `repeats`.
    """
    times: dict[str, list[float]] = {name: [] for name in sides}
    memory = psutil.Process().memory_info
    for turn in range(_MOST_WARM_UPS + repeats):
        for name, side in sides.items():
            if len(times[name]) < repeats and sum(times[name]) < _LONG_ENOUGH:
                start, before = time.perf_counter(), memory().rss
                side()
                if turn >= _MOST_WARM_UPS or (turn and memory().rss < before + _NO_GROWTH):
                    times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def python(arguments: Sequence[object], peer: bool = False, **environment: str) -> Process:
    """A whole Python process, start-up included. Ours sets up its allocator by itself."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={k: v for k, v in environ.items() if peer or k not in _ALLOCATOR} | environment,
        stdout=subprocess.PIPE,
        text=True,
    )
    output = child.stdout.read()
    _, status, usage = wait4(child.pid, 0)
    if status:
        sys.exit(f"This failed: {arguments}")
    return Process(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, output)


def machine() -> str:
    import jax

    about = Path("/proc/cpuinfo").read_text().splitlines()
    name = next(
        (line.partition(": ")[2] for line in about if "model name" in line), platform.machine()
    )
    width = "AVX-512" if any("avx512f" in line for line in about) else "no AVX-512"
    versions = ", ".join(
        f"{each} {metadata.version(each)}" for each in ("jax", "torch", "onnxruntime")
    )
    device = jax.devices()[0].device_kind
    return f"{name}, {psutil.cpu_count()} cores, {width}; JAX on {device}; {versions}"
