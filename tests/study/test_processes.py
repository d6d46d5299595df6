"""Real processes, on loopback or on two hosts that are network namespaces of this machine."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from mammojax import describe_checkpoints, load_config, load_results, run_study
from mammojax.study import processes
from tests.study.commands import ROOT, finish, start, write_config

# Three replicas a trial, which neither two processes nor two devices divide.
STUDY = (
    "[{'model.freeze': 'all'}, {'model.freeze': 'second'}], "
    "seeds=1, split__folds=3, train__epochs=1, checkpoint__keep='all'"
)
RUN = ("-m", "mammojax.run", "--config=mine.py", "--workdir=two")
# A process that meets the others and does nothing else, so it starts in a fraction of a second.
MEMBER = """
import sys, time
from mammojax import machine
from mammojax.command import run_command
from mammojax.study import processes

def main():
    alone = machine.memory()
    with processes.joined(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])):
        {before}
        processes.start_together({study})
        print(*processes.own_share(range(7)), "of", alone // machine.memory(), flush=True)
        {after}
        processes.wait_for_the_others()

run_command(main)
"""


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@pytest.fixture
def member(address, tmp_path):
    started = []

    def start_one(index, count=3, before="", study="'a'", after=""):
        code = MEMBER.format(before=before, study=study, after=after)
        started.append(start("-c", code, address, str(count), str(index), cwd=tmp_path))
        return started[-1]

    yield start_one
    for process in started:
        process.kill()


def assert_the_results_of_one(folder):
    run_study(load_config(folder / "mine.py"), folder / "one")
    one, two = (load_results(folder / name).predictions for name in ("one", "two"))
    assert one.drop(columns="score").equals(two.drop(columns="score"))
    np.testing.assert_allclose(two["score"], one["score"], atol=1e-4)
    assert len(describe_checkpoints(folder / "two")) == 6


def test_two_processes_share_the_work_and_give_the_results_of_one(tmp_path, address):
    write_config(tmp_path, STUDY)
    command = (*RUN, "--processes=2", f"--coordinator={address}")
    # With other numbers of devices, the two also have other plans.
    machines = [{"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": devices} for devices in "21"]
    started = [start(*command, f"--process={n}", cwd=tmp_path, **machines[n]) for n in (0, 1)]
    for process in map(finish, started):
        assert process.returncode == 0, process.stderr
        assert "To train: 3 of 6" in process.stderr
    assert_the_results_of_one(tmp_path)


def test_the_others_wait_for_the_leader_and_share_the_machines_memory(member):
    others = [member(n, after="assert open('claimed')") for n in (1, 2)]
    assert all("Waiting for process 0" in process.stderr.readline() for process in others)
    leader = member(0, before="time.sleep(0.5); open('claimed', 'w')")
    ends = [(end.returncode, end.stdout) for end in map(finish, [leader, *others])]
    assert ends == [(0, "0 3 6 of 3\n"), (0, "1 4 of 3\n"), (0, "2 5 of 3\n")]


@pytest.mark.parametrize("victim", [0, 2])
def test_a_process_that_dies_ends_the_others_with_a_message(member, victim):
    team = [member(n, after="time.sleep(100)") for n in range(3)]
    assert all(process.stdout.readline() for process in team)
    team.pop(victim).kill()
    ends = [finish(process) for process in team]
    assert f"Process {victim} stopped" in ends[0].stderr
    for end in ends:
        assert end.returncode == 1 and "Traceback" not in end.stderr
        assert "The same command goes on" in end.stderr


def test_no_process_trains_if_the_leader_cannot_claim_the_workdir(member):
    leader, other = member(0, 2, before="raise OSError('Another run')"), member(1, 2)
    assert "Another run" in finish(leader).stderr
    assert (end := finish(other)).returncode and not end.stdout


def test_a_stray_caller_or_another_command_trains_nothing(member, address):
    leader = member(0, 2)
    assert "--processes=2" in finish(member(1, 3)).stderr
    host, port = address.split(":")
    with socket.create_connection((host, port)) as stray:
        stray.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert "another config" in (end := finish(member(1, 2, study="'b'"))).stderr and not end.stdout
    assert "Process 1 stopped" in finish(leader).stderr


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("n1", "n1"), ("n1,m[2-3]", "n1"), ("n[007,09-12],m", "n007"), ("r[2-3]-n[4,6]b", "r2-n4b")],
)
def test_slurms_first_node_coordinates(monkeypatch, nodes, first):
    for name, value in {"STEP_NODELIST": nodes, "NTASKS": "4", "PROCID": "3"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    coordinator, count, index = processes._slurm_step()
    assert (coordinator.split(":")[0], count, index) == (first, 4, 3)


@pytest.mark.parametrize(
    ("visible", "told", "expected"),
    [
        ("0", {"GPUS_PER_TASK": "1"}, "all"),  # where a cgroup hides the other GPUs
        ("1", {"GPUS_PER_TASK": "1"}, "all"),  # and where none does
        ("0,1", {"GPUS_PER_TASK": "2"}, "all"),
        ("2,3", {"GPUS_ON_NODE": "4"}, "all"),  # --gpus-per-task=2 outside a batch job
        ("2,3", {"GPUS_ON_NODE": "2"}, "1"),  # --gres=gpu:2
        ("0,1,2,3", {}, "1,3"),
        ("0", {}, "all"),
    ],
)
def test_slurms_second_task_asks_for_gpus_that_it_sees(monkeypatch, visible, told, expected):
    asked = {"jax_cuda_visible_devices": "all"}
    monkeypatch.setattr("jax.config.update", asked.__setitem__)
    monkeypatch.setattr(processes, "_call", lambda *where: ([], ["n1", "n1", "n2", "n2"]))
    for name, value in ({"STEP_NODELIST": "n[1-2]", "NTASKS": "4", "PROCID": "3"} | told).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with processes.joined():
        assert asked == {"jax_cuda_visible_devices": expected}


@pytest.fixture
def on_host(tmp_path):
    """Starts Python on `node0` or `node1`. As on Debian, a host's own name means loopback to it."""
    names = [f"mammojax-{os.getpid()}-{n}" for n in (0, 1)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    started = []

    def start_one(n, *arguments):
        (tmp_path / f"hosts{n}").write_text(f"127.0.1.1 node{n}\n192.0.2.{2 - n} node{1 - n}\n")
        setup = f'hostname node{n} && mount --bind hosts{n} /etc/hosts && exec "$@"'
        command = ["ip", "netns", "exec", names[n], "unshare", "--uts", "sh", "-c", setup, "sh"]
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}, "text": True}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([*command, sys.executable, *arguments], **options, **pipes))
        return started[-1]

    steps = [
        f"netns add {names[1]}",
        f"-n {names[0]} link add e0 type veth peer e1 netns {names[1]}",
    ]
    for n, name in enumerate(names):
        steps += [f"-n {name} address add 192.0.2.{n + 1}/24 dev e{n}"]
        steps += [f"-n {name} link set {device} up" for device in ("lo", f"e{n}")]
    try:
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield start_one
    finally:
        for process in started:
            process.kill()
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.full
def test_two_hosts_resume_after_a_death_and_wait_for_a_late_leader(tmp_path, on_host):
    write_config(tmp_path, STUDY)
    command = (*RUN, "--processes=2", "--coordinator=node0:4711")
    leader, other = (on_host(n, *command, f"--process={n}") for n in (0, 1))
    while not any(tmp_path.glob("two/records/*.json")):
        assert leader.poll() is None, leader.stderr.read()
        time.sleep(0.01)
    other.kill()
    assert "Process 1 stopped" in (end := finish(leader)).stderr and "Traceback" not in end.stderr

    leader, other = (on_host(n, *command, f"--process={n}") for n in (0, 1))
    sockets = Path(f"/proc/{leader.pid}/net")  # list node1, 192.0.2.2, once it has called
    while not any("020200C0:" in table.read_text() for table in sockets.glob("tcp*")):
        assert leader.poll() is None, leader.stderr.read()
        time.sleep(0.01)
    leader.send_signal(signal.SIGSTOP)
    time.sleep(35)
    leader.send_signal(signal.SIGCONT)
    for end in map(finish, (leader, other)):
        assert end.returncode == 0, end.stderr
    assert_the_results_of_one(tmp_path)
