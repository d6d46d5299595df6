"""The memory and cores that this process may use. A container or a scheduler may grant a part."""

import functools
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_SLURM_MEMORY = r"\bMinMemory(Node|CPU)=([\d.]+)([MGT])"
_sharers = 1


def memory() -> int:
    """Bytes in all, not what is left of them, so that every start of a run gets the same."""
    return min([psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits()]) // _sharers


def cores() -> int:
    """Within the process's affinity and its container's quota."""
    import loky

    return loky.cpu_count()


def share_among(processes: int) -> None:
    """Leaves this process its part of the memory, where a study has several on one machine."""
    global _sharers
    _sharers = processes


def _cgroup_limits() -> Iterator[int]:
    """Slurm limits a job, some levels above its tasks, so every level counts."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if "memory" in controllers.split(","):  # version 1
            top, names = _CGROUPS / controllers, ["memory.limit_in_bytes"]
        elif not controllers:  # version 2
            top, names = _CGROUPS, ["memory.max", "memory.high"]
        else:
            continue
        path = Path(group.lstrip("/"))
        for file in (top / level / name for level in (path, *path.parents) for name in names):
            # A container sees only its own level, and "max" stands for no limit.
            with suppress(OSError, ValueError):
                yield int(file.read_text())


def _slurm_limits() -> Iterator[int]:
    """Some clusters enforce these by polling, with no cgroup. 0 asks for the whole node."""
    per_node, per_cpu, cpus = (
        int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if mebibytes := per_node or per_cpu * cpus:
        yield mebibytes * 2**20
    elif job := os.environ.get("SLURM_JOB_ID"):  # `srun` outside a batch job sets neither
        for per, amount, unit in re.findall(_SLURM_MEMORY, _slurm_job(job)):
            shares = max(cpus, 1) if per == "CPU" else 1
            yield int(float(amount) * 1024 ** (2 + "MGT".index(unit))) * shares


@functools.cache
def _slurm_job(job: str) -> str:
    """Slurm's description of it, or nothing where a container hides Slurm's commands."""
    try:
        command = ["scontrol", "show", "job", job]
        return subprocess.run(command, capture_output=True, errors="replace", timeout=60).stdout
    except OSError, subprocess.TimeoutExpired:
        return ""
