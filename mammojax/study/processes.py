"""Several processes on one study. Each trains its own replicas, and they meet in the workdir.

No array passes between them, so each is a JAX program by itself. The first process keeps one
connection to each other one. It carries a few lines of JSON, and its end tells of a death.
"""

import json
import os
import queue
import re
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from mammojax import machine
from mammojax.errors import UserError
from mammojax.terminal import console, say

_START_SECONDS = 1800  # for every process to be started; later waits have no limit
_GREETING_SECONDS = 10
_LONGEST_LINE = 2**16
# The kernel probes a silent peer, so a lost machine is noticed in two minutes, however busy it was.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
_FINISHED = "finished"


class _Link:
    """The connection to one other process. If it ends early, so does this process."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._lines = connection, connection.makefile("rb")
        self._received: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._needed = True
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in filter(lambda name: hasattr(socket, name), _KEEPALIVE):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])

    def send(self, message: Any) -> None:
        with suppress(OSError):  # the watching thread reports it
            self._connection.sendall(json.dumps(message).encode() + b"\n")

    def read(self) -> Any:
        """The next message, or None at the connection's end."""
        with suppress(OSError, ValueError):
            return json.loads(self._lines.readline(_LONGEST_LINE))
        return None

    def watch(self, peer: int) -> None:
        """From now on a thread reads, and `receive` gives what it has read."""
        self._connection.settimeout(None)
        threading.Thread(target=self._listen, args=[peer], daemon=True).start()

    def receive(self) -> Any:
        return self._received.get()

    def finish(self) -> None:
        self._needed = False
        self.send(_FINISHED)

    def _listen(self, peer: int) -> None:
        while (message := self.read()) is not None:
            self._received.put(message)
            if message == _FINISHED:
                return
        if self._needed:
            console.show_cursor()
            say(
                f"error: Process {peer} stopped, or its machine cannot be reached. "
                "See its messages. The same command goes on from the finished work."
            )
            os._exit(1)  # The main thread may be inside a long call. Every write is atomic.


@dataclass
class _Team:
    index: int = 0
    count: int = 1
    links: list[_Link] = field(default_factory=list)


_team = _Team()


@contextmanager
def joined(
    coordinator: str | None = None, count: int | None = None, index: int | None = None
) -> Iterator[None]:
    """Enter before any use of JAX. With no coordinator, Slurm's variables give all three."""
    global _team
    slurm = not coordinator and "SLURM_STEP_NODELIST" in os.environ
    if slurm:
        coordinator, count, index = _slurm_step()
    address = re.fullmatch(r"\[?(.+?)\]?:(\d{1,5})", coordinator or "")
    if not address or count is None or index is None or not 0 <= index < count:
        raise UserError(
            "Start the command with srun and --slurm, or give all of --coordinator=HOST:PORT, "
            "--processes and --process (from 0)."
        )
    host, port = address[1], int(address[2])
    links, hosts = _call(host, port, count, index) if index else _answer(host, port, count)
    neighbours = [other for other, name in enumerate(hosts) if name == hosts[index]]
    machine.share_among(len(neighbours))
    if slurm and (gpus := _slurm_gpus(neighbours.index(index), len(neighbours))):
        import jax

        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, gpus)))
    _team = _Team(index, count, links)
    try:
        yield
        for link in links:
            link.finish()
    finally:
        _team = _Team()
        machine.share_among(1)


def count() -> int:
    return _team.count


def leads() -> bool:
    """Whether this is the process that locks the workdir and writes its tables."""
    return _team.index == 0


def own_share[Item](items: Sequence[Item]) -> Sequence[Item]:
    """This process's part of a list that all have alike."""
    return items[_team.index :: _team.count]


def start_together(study: str) -> None:
    """The others wait here for the leader, however long. `study` must be the same for all."""
    for link in _team.links:
        if leads():
            link.send(study)
        elif link.receive() != study:
            raise UserError(
                "This process has another config, other data or other weights than process 0. "
                "Give all the same command."
            )


def wait_for_the_others() -> None:
    """The leader waits here until every other process has left `joined`."""
    for link in _team.links if leads() else ():
        link.receive()


def _answer(host: str, port: int, count: int) -> tuple[list[_Link], list[str]]:
    """Waits for every other process. Gives the links to them, and each process's machine."""
    links, hosts = [], {0: socket.gethostname()}
    deadline = time.monotonic() + _START_SECONDS
    with _listening(host, port) as server:
        while missing := set(range(count)) - hosts.keys():
            try:
                server.settimeout(max(deadline - time.monotonic(), 1e-3))
                connection, _ = server.accept()
            except TimeoutError:
                raise UserError(
                    f"Process {min(missing)} did not call {host}:{port} within "
                    f"{_START_SECONDS // 60} minutes. Start all {count} processes."
                ) from None
            connection.settimeout(_GREETING_SECONDS)
            link = _Link(connection)
            match link.read():
                case [int(index), total, str(name)] if index in missing and total == count:
                    hosts[index] = name
                    links.append(link)
                    link.watch(index)
                case [int(), int(), str()]:
                    link.send(f"Give each process --processes={count} and a --process of its own.")
    names = [hosts[index] for index in range(count)]
    for link in links:
        link.send(names)
    return links, names


def _listening(host: str, port: int) -> socket.socket:
    """On every interface, since Debian resolves a machine's own name to loopback."""
    try:
        if re.fullmatch(r"localhost|127[.\d]+", host):
            return socket.create_server((host, port))
        if socket.has_dualstack_ipv6():
            where = host if host == "::1" else ""
            return socket.create_server((where, port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", port))
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Process 0 cannot listen on port {port} ({error}). Give another --coordinator."
        ) from error


def _call(host: str, port: int, count: int, index: int) -> tuple[list[_Link], list[str]]:
    """Calls until the leader is there. Gives the link to it, and each process's machine."""
    deadline, told = time.monotonic() + _START_SECONDS, False
    while True:
        try:
            link = _Link(socket.create_connection((host, port), _GREETING_SECONDS))
            break
        except OSError as error:
            if time.monotonic() > deadline or isinstance(error, socket.gaierror):
                raise UserError(
                    f"Process 0 does not answer at {host}:{port} ({error}). Check --coordinator."
                ) from error
            if not told:
                say(f"Waiting for process 0 at {host}:{port}.")
            told = True
            time.sleep(0.5)
    link.send([index, count, socket.gethostname()])
    link.watch(0)
    if isinstance(hosts := link.receive(), str):
        link.finish()
        raise UserError(hosts)
    return [link], hosts


def _slurm_step() -> tuple[str, int, int]:
    """The coordinator's address, the number of tasks, and this one's index."""
    job, step, tasks, task = (
        int(os.environ.get(f"SLURM_{name}", 0))
        for name in ("JOB_ID", "STEP_ID", "NTASKS", "PROCID")
    )
    # Task 0 runs on the first node of a list such as "rack[2-3]-node[07,09-12],other".
    first = re.sub(r"\[(\d+)[^]]*\]", r"\1", os.environ["SLURM_STEP_NODELIST"]).split(",")[0]
    # Above Linux's ephemeral ports, and apart from the job's other steps and the next jobs.
    return f"{first}:{61440 + (job + 257 * step) % 4096}", tasks, task


def _slurm_gpus(place: int, tasks: int) -> list[int]:
    """A task's part of the GPUs that all `tasks` of its node see. Empty for all that it sees."""
    visible = len(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))
    on_node = int(os.environ.get("SLURM_GPUS_ON_NODE", visible))
    # Slurm may have dealt them already. Only a batch job's tasks are told of --gpus-per-task.
    if visible == 1 or visible < on_node or "SLURM_GPUS_PER_TASK" in os.environ:
        return []
    return list(range(place % visible, visible, tasks))
