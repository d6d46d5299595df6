"""Compiles a study's steps side by side, before the groups that need them train."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from mammojax import machine
from mammojax.data.views import VIEWS
from mammojax.models.ops.backend import on_cpu
from mammojax.study.groups import Group
from mammojax.terminal import progress
from mammojax.training.batches import empty_batches
from mammojax.training.features import Bank, bank_shape, traced_deepening
from mammojax.training.loop import start_state
from mammojax.training.normalisation import probe_step
from mammojax.training.planner import Plan
from mammojax.training.scoring import score_step
from mammojax.training.stack import run_step, stack, traced_only, unstack
from mammojax.training.step import Call, initial_state, train_step

_BYTES_PER_COMPILER = 4e9


@contextmanager
def compiled_ahead(groups: Sequence[Group]) -> Iterator[Callable[[Group], None]]:
    """Gives the function that waits for a group's steps. Those of later groups compile meanwhile.

    A CPU's whole steps are left to compile when called: it has no idle cores to do it sooner.
    """
    fitting = int(machine.memory() / 2 / _BYTES_PER_COMPILER)
    compilers = ThreadPoolExecutor(max(1, min(fitting, machine.cores())))
    tracer = ThreadPoolExecutor(1)  # tracing holds the interpreter's lock
    programs: dict[Hashable, Future[Any]] = {}

    def start(group: Group) -> list[Future[Any]]:
        needed = []

        def found(program: Hashable, traced: Any) -> None:
            if program not in programs:
                programs[program] = compilers.submit(traced.lower().compile)
            needed.append(programs[program])

        job, plan = group.job, group.plan
        if not on_cpu():
            for each in traced_deepening(job.model, plan.cut, len(job.rois)):
                found(*each)
        if not plan.scan:
            trace_steps(group, traced_only(plan, found))
        for shape in () if on_cpu() else job.model.changing.values():
            if (key := (plan.stack, shape)) not in programs:
                programs[key] = compilers.submit(_restack, plan, shape)
        return needed

    try:
        wanted = (
            g for g in groups if g.plan.chained or not (on_cpu() or g.job.settings.train.solve)
        )
        started = {group: tracer.submit(start, group) for group in wanted}
        yield lambda group: _wait(started.get(group), group)
    finally:
        tracer.shutdown(wait=False, cancel_futures=True)
        compilers.shutdown(wait=False, cancel_futures=True)


def trace_steps(group: Group, call: Call) -> None:
    """Goes through every step that training will take, on shapes alone."""
    job, plan, model, rois = group.job, group.plan, group.job.model, len(group.job.rois)
    shaped = jax.ShapeDtypeStruct
    frozen = {p: shaped(shape, np.float32) for p, shape in model.frozen_after(plan.cut).items()}
    values = shaped(bank_shape(model, plan.cut, rois), model.dtype if plan.cut else np.float32)
    maps = None if plan.cut else shaped((rois, VIEWS, 2, 3), np.float32)
    setup = group.setup(frozen, [Bank(values, maps, plan.cut)])
    state = start_state(setup, group.replicas[0])
    state = jax.tree.map(lambda leaf: shaped((plan.stack, *leaf.shape), leaf.dtype), state)
    shared, shape = setup.training, (plan.stack, job.settings.train.batch_size)
    batch = empty_batches(shape, model.stages[-1].covariates)
    if model.added_norms:
        run_step(probe_step, job.recipe, plan, call, shared, state, batch)
    run_step(
        train_step, job.recipe, plan, call, shared, initial_state(job.recipe, state, call), batch
    )
    run_step(score_step, model, plan, call, shared, state.weights, batch)


def _restack(plan: Plan, shape: tuple[int, ...]) -> None:
    """Compiles the two small programs that take one weight's replicas apart and join them."""
    stack(plan, unstack(stack(plan, [np.zeros(shape, np.float32)]), plan.stack))


def _wait(started: Future[list[Future[Any]]] | None, group: Group) -> None:
    if started and not (started.done() and all(each.done() for each in started.result())):
        with progress(f"Compiling {group.title}", 1) as advance:
            for each in (programs := started.result()):
                wait([each])  # a failure comes again where the step is called
                advance(1 / len(programs))
