"""What a workdir keeps of replicas that are still training: snapshots, and TensorBoard's events."""

import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from mammojax.errors import UserError
from mammojax.figures.events import event_file, write_epochs
from mammojax.study import format1
from mammojax.study.checkpoints import restore_tree, save_tree
from mammojax.training.job import Replica
from mammojax.training.loop import Progress
from mammojax.training.stopping import Epoch

UNFINISHED = "unfinished"  # the workdir's folder of snapshots


class Unfinished:
    """The `Journal` of a group's pending `replicas`. Snapshots are renewed by elapsed time."""

    def __init__(self, workdir: Path, run: dict[str, Any], replicas: Sequence[Replica]) -> None:
        self._workdir, self._run, self._folder = workdir, run, workdir.absolute() / UNFINISHED
        self._seconds, self._saved = 60 * replicas[0].settings.checkpoint.minutes, time.monotonic()
        self._stacked = format1.find_snapshots(self._folder, replicas)

    def restore(self, progress: Progress) -> None:
        key = progress.replica.key
        with suppress(UserError):  # a damaged snapshot only costs the epochs in it
            if (self._folder / key).exists():
                _put_back(restore_tree(self._folder / key, _snapshot(progress)), progress)
            elif key in self._stacked:
                format1.restore_snapshot(*self._stacked[key], progress)
        if progress.history:
            self._write_events(progress, 0)

    def log(self, progress: Progress) -> None:
        self._write_events(progress, len(progress.history) - 1)

    def due(self) -> bool:
        return time.monotonic() - self._saved >= self._seconds

    def save(self, unfinished: Sequence[Progress]) -> None:
        for progress in unfinished:
            if progress.history:
                save_tree(self._folder / progress.replica.key, _snapshot(progress))
        self._saved = time.monotonic()

    def forget(self, replica: Replica) -> None:
        shutil.rmtree(self._folder / replica.key, ignore_errors=True)
        if replica.key in self._stacked:
            path = self._stacked.pop(replica.key)[0]
            if path not in dict(self._stacked.values()):
                shutil.rmtree(path, ignore_errors=True)

    def _write_events(self, progress: Progress, first: int) -> None:
        replica = progress.replica
        if not replica.inner:
            name = event_file(self._run, replica.job.trial.name, replica.fold.name, replica.seed)
            write_epochs(self._workdir / "tensorboard" / name, progress.history[first:], first)


def _snapshot(progress: Progress) -> dict[str, Any]:
    """The seed and the numeric settings come from the config again."""
    state = progress.state
    flat = {"params": state.params, "batch_stats": state.batch_stats, "best": progress.best}
    learning = {"last_wrong": progress.last_wrong} if progress.replica.studies_memorisation else {}
    return {name: unflatten_dict(weights, sep="/") for name, weights in flat.items()} | {
        **learning,
        "opt_state": jax.tree.map(
            lambda x: jax.random.key_data(x) if _is_key(x) else x, state.opt_state
        ),
        "step": state.step,
        "history": np.array(progress.history),
    }


def _put_back(snapshot: dict[str, Any], progress: Progress) -> None:
    def like(fresh: Any, saved: Any) -> Any:
        return (
            jax.random.wrap_key_data(saved, impl=jax.random.key_impl(fresh))
            if _is_key(fresh)
            else saved
        )

    params, batch_stats, progress.best = (
        flatten_dict(snapshot[name], sep="/") for name in ("params", "batch_stats", "best")
    )
    opt_state = jax.tree.map(like, progress.state.opt_state, snapshot["opt_state"])
    progress.state = progress.state._replace(
        params=params, batch_stats=batch_stats, opt_state=opt_state, step=snapshot["step"]
    )
    progress.history = [Epoch(*row) for row in snapshot["history"].tolist()]
    progress.last_wrong = np.array(snapshot.get("last_wrong", progress.last_wrong))


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
