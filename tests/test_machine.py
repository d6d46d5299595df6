"""Machines unlike the developer's: a part of a large node, another Python, no network, no room."""

import errno
import hashlib
import mmap
import os
import platform
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from safetensors.numpy import save

from mammojax import convert_weights, machine
from mammojax.allocator import reused_memory
from mammojax.command import run_command
from mammojax.models.architectures import ARCHITECTURES
from mammojax.models.weights.conversion import pretrained_shapes
from mammojax.models.weights.pretrained import load_pretrained
from mammojax.storage import write_json
from mammojax.study.checkpoints import save_weights
from tests import tiny
from tests.study.commands import python, write_config

GIB = 2**30
UNLIMITED = 9223372036854771712  # how version 1 of cgroups says it
SHAPES = pretrained_shapes(tiny.TINY)
WEIGHT_FILE = save(
    {
        path: np.ones(shape[:1:-1] + shape[:2] if len(shape) == 4 else shape[::-1], "f4")
        for path, shape in SHAPES.items()
    }
)


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Makes this a machine of 512 GiB, with the given cgroups."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * GIB))
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE", "JOB_ID"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)

    def with_cgroups(memberships, files):
        for name, content in {"self": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return with_cgroups


@pytest.mark.parametrize(
    ("memberships", "files", "gib"),
    [
        ("0::/", {"memory.max": 8 * GIB}, 8),
        (
            "0::/job/step/task",
            {"job/memory.max": 16 * GIB, "job/step/task/memory.max": "max"},
            16,
        ),
        ("0::/job", {"job/memory.max": 16 * GIB, "job/memory.high": 12 * GIB}, 12),
        ("0::/job", {"job/memory.max": "max", "other/memory.max": GIB}, 512),
        (
            "5:cpu,cpuacct:/\n4:memory:/slurm/job/task\n0::/",
            {
                "memory/memory.limit_in_bytes": UNLIMITED,
                "memory/slurm/job/memory.limit_in_bytes": 16 * GIB,
                "memory/slurm/job/task/memory.limit_in_bytes": UNLIMITED,
            },
            16,
        ),
        ("4:memory:/docker/0a1b", {"memory/memory.limit_in_bytes": 4 * GIB}, 4),
    ],
)
def test_memory_is_the_least_limit_above_the_process(node, memberships, files, gib):
    node(memberships, files)
    assert machine.memory() == gib * GIB


@pytest.mark.parametrize(
    ("variables", "gib"),
    [
        ({"MEM_PER_NODE": "16384"}, 16),
        ({"MEM_PER_CPU": "2048", "CPUS_ON_NODE": "4"}, 8),
        ({"MEM_PER_NODE": "0"}, 512),
    ],
)
def test_memory_is_what_slurm_granted(node, monkeypatch, variables, gib):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert machine.memory() == gib * GIB


@pytest.mark.parametrize(
    ("shown", "gib"),
    [("MinMemoryNode=6G", 6), ("MinMemoryCPU=1536M", 6), ("MinMemoryNode=0", 512), (None, 512)],
)
def test_a_lone_srun_has_its_memory_from_scontrol(node, tmp_path, monkeypatch, shown, gib):
    if shown:
        (tmp_path / "scontrol").write_text(f"#!/bin/sh\necho JobId=$3 {shown} MinTmpDiskNode=0")
        (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    machine._slurm_job.cache_clear()
    assert machine.memory() == gib * GIB


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_cores_follow_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert machine.cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_python_without_the_name_for_huge_pages_runs(monkeypatch):
    monkeypatch.delattr(mmap, "MADV_HUGEPAGE", raising=False)
    with reused_memory():
        assert np.ones(2**20).sum() == 2**20


IN_A_NOTEBOOK = """
import resource, threading
for _ in range(5):  # each gets an arena
    threading.Thread(target=lambda: (bytes(9000), threading.Event().wait()), daemon=True).start()
import jax, numpy as np
from mammojax.allocator import HeapThreads, reused_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(5):
        step(x).block_until_ready()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with reused_memory():
    step, x = jax.jit(lambda x: x[:, None] * x), np.ones(5000, "f4")  # 24,000 pages
    for _ in range(3):
        with HeapThreads(1) as pool:
            print([pool.submit(faults).result() for _ in range(2)][1])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_large_steps_reuse_their_memory_where_threads_ran_before(tmp_path):
    end = python("-c", IN_A_NOTEBOOK, cwd=tmp_path, JAX_PLATFORMS="cpu")
    assert max(map(int, end.stdout.split())) < 50_000, end.stderr


def test_offline_the_weights_come_from_the_hubs_own_cache(tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--nowhere--tiny", "c" * 40
    (repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "snapshots" / commit / "model.safetensors").write_bytes(WEIGHT_FILE)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    source = replace(tiny.TINY.source, sha256=hashlib.sha256(WEIGHT_FILE).hexdigest())
    monkeypatch.setitem(ARCHITECTURES, "tiny", replace(tiny.TINY, source=source))
    monkeypatch.setenv("MAMMOJAX_CACHE", str(tmp_path / "ours"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    weights = load_pretrained("tiny", "imagenet", SHAPES)
    np.testing.assert_equal(weights, {path: np.ones(shape) for path, shape in SHAPES.items()})


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 32 kB."""
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(f"mount -t tmpfs -o size=32k tmpfs '{folder}'", shell=True).returncode:
        pytest.skip("needs the right to mount")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("what", ["checkpoint", "table", "weights"])
def test_a_full_disk_gives_one_message(what, small_disk, tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.setenv("MAMMOJAX_CACHE", str(small_disk))
    (tmp_path / "tiny.safetensors").write_bytes(WEIGHT_FILE)
    arrays = {f"layer{n}/kernel": np.ones(9000, "f4") for n in range(9)}
    write, file = {
        "checkpoint": (lambda: save_weights(small_disk / "kept", arrays), "kept"),
        "table": (lambda: write_json(small_disk / "a.json", [0] * 20000), "a.json"),
        "weights": (lambda: convert_weights("tiny", tmp_path / "tiny.safetensors"), "tiny.safe"),
    }[what]
    with pytest.raises(SystemExit, match=f"disk or your quota is full.*{file}") as raised:
        run_command(write)
    assert raised.value.__context__.errno == errno.ENOSPC
    assert not capfd.readouterr().err and not caplog.records
    assert not [path for path in small_disk.rglob("*") if path.is_file()]


@pytest.fixture
def job(request):
    """A real cgroup of 2.5 GiB inside this process's own. Gives a task's folder, and the peak's."""
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    first_version = "memory" in groups
    own = f"memory{groups['memory']}" if first_version else groups[""]
    folder = Path(f"/sys/fs/cgroup/{own}/mammojax-{os.getpid()}")
    limit, peak = ("limit_in_bytes", "max_usage_in_bytes") if first_version else ("max", "peak")
    try:
        for level in (folder, folder / "task"):
            level.mkdir()
            request.addfinalizer(level.rmdir)
        (folder / f"memory.{limit}").write_text(str(5 * GIB // 2))
    except OSError:
        pytest.skip("needs the right to make a cgroup with a memory limit")
    return folder / "task", folder / f"memory.{peak}"


@pytest.mark.full
def test_a_run_keeps_to_a_real_limit_that_its_features_would_pass(job, tmp_path):
    task, peak = job
    # The first stage's outputs take 3.1 GB.
    size = "data__size=256, data__phantom_patients=300, model__freeze='first'"
    write_config(
        tmp_path, f"{size}, seeds=1, split__kind='holdout', train__epochs=1, eval__views=1"
    )
    enter = f"import os, runpy; open('{task}/cgroup.procs', 'w').write(str(os.getpid()))"
    run = "runpy.run_module('mammojax.run', run_name='__main__')"
    end = python("-c", f"{enter}; {run}", "--config=mine.py", cwd=tmp_path, JAX_PLATFORMS="cpu")
    assert end.returncode == 0, end.stderr
    assert GIB / 4 < int(peak.read_text()) < 0.95 * 5 * GIB / 2
