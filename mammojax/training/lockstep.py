"""Lets the depths of a ladder share their frozen work when there is no bank.

They draw the same batches. So each trains in a thread of its own, the threads take every batch
together, and a frozen stage runs once for all of them. Waiting changes no result: an output is
reused only for the same stage on the same input.
"""

import functools
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from mammojax.training.job import Replica
from mammojax.training.step import Call, infer_stage, read_batch

Position = tuple[int, int]  # a replica's number in its group, and how many batches it has read


class Lockstep:
    """The meeting place of so many `members`, of which `lanes` compute at once."""

    def __init__(self, members: int, lanes: int) -> None:
        self._changed, self._lanes = threading.Condition(), lanes
        self._positions: dict[int, Position] = dict.fromkeys(range(members), (0, 0))
        self._computing: set[int] = set()
        self._last: dict[int, Any] = {}  # each member's newest output
        self._outputs: dict[Hashable, Any] = {}  # of the batch at hand
        self._outputs_at: Position | None = None

    @contextmanager
    def joined(self, member: int, call: Call) -> Iterator[Call]:
        """A `call` for one member's chained steps. The others wait for it until it leaves."""
        try:
            yield lambda part, *static: functools.partial(
                self._run, member, (part, *static), call(part, *static)
            )
        finally:
            with self._changed:
                del self._positions[member]
                self._computing.discard(member)
                self._changed.notify_all()

    def in_turn(
        self, member: int, replicas: Sequence[Replica], pending: Collection[Replica]
    ) -> Iterator[Replica]:
        """The pending ones. A member that stops one sooner waits for the others at the next."""
        for number, replica in enumerate(replicas):
            if replica in pending:
                with self._changed:
                    self._positions[member] = number, 0
                    self._changed.notify_all()
                yield replica

    def _run(self, member: int, name: Any, program: Callable[..., Any], *arguments: Any) -> Any:
        if name[0] is read_batch:
            self._wait_for_turn(member)
            bank, batch, clock = arguments
            drawn = jax.tree.leaves((batch.rois, batch.views, clock))
            key = name, id(bank.values), *(np.asarray(each).tobytes() for each in drawn)
        elif name[0] is infer_stage and not arguments[1] and self._is_shared(arguments[2]):
            key = name, id(arguments[2])
        else:
            self._last[member] = program(*arguments)
            return self._last[member]
        with self._changed:
            if key not in self._outputs:
                self._outputs[key] = program(*arguments)
            return self._outputs[key]

    def _is_shared(self, x: Any) -> bool:
        with self._changed:
            return any(x is output for output in self._outputs.values())

    def _wait_for_turn(self, member: int) -> None:
        # Otherwise every member would have a step's activations in memory at once.
        jax.block_until_ready(self._last.pop(member, None))
        with self._changed:
            replica, batches = self._positions[member]
            position = self._positions[member] = replica, batches + 1
            self._computing.discard(member)
            self._changed.notify_all()
            self._changed.wait_for(
                lambda: (
                    position == min(self._positions.values()) and len(self._computing) < self._lanes
                )
            )
            self._computing.add(member)
            if position != self._outputs_at:
                self._outputs, self._outputs_at = {}, position
