"""Trains what a workdir lacks, then writes its tables and report."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mammojax.allocator import reused_memory
from mammojax.analysis.options import Options
from mammojax.analysis.readers import check_columns
from mammojax.config.loading import Config, as_config
from mammojax.config.trials import expand_trials, select_trials
from mammojax.errors import UserError
from mammojax.storage import digest, safe_name, write_json
from mammojax.study import processes
from mammojax.study.ahead import compiled_ahead
from mammojax.study.checkpoints import checkpoint_path, save_weights
from mammojax.study.estimates import Forecast, checkpoint_bytes, estimate_groups
from mammojax.study.execution import Keeper, train_groups
from mammojax.study.groups import Group, group_jobs, taken_together
from mammojax.study.jobs import resolve_jobs, with_sweep
from mammojax.study.provenance import save_fingerprints
from mammojax.study.records import write_tables
from mammojax.study.stored import read_record
from mammojax.study.workdir import locked, merge_run, stored_run
from mammojax.terminal import say
from mammojax.training.compilations import kept_compilations
from mammojax.training.feature_cache import FeatureCache
from mammojax.training.job import Job, Replica
from mammojax.training.planner import GB
from mammojax.training.saliency import saliency_stage


@dataclass(frozen=True)
class _Work:
    """A config that has been checked against its data and its workdir."""

    config: ConfigDict
    workdir: Path
    jobs: list[Job]
    groups: list[Group]
    run: dict[str, Any]  # what config.json will hold

    @property
    def keep(self) -> bool:
        """Whether replicas leave checkpoints."""
        sweep = self.config.sweep and not self.config.ensemble
        return (self.config.checkpoint.keep or ("none" if sweep else "all")) == "all"

    @property
    def keys(self) -> list[str]:
        """Of all replicas, in the config's order."""
        return list(dict.fromkeys(replica.key for job in self.jobs for replica in job.replicas))

    def merged_run(self) -> dict[str, Any]:
        return merge_run(self.workdir, self.config, expand_trials(self.config), self.jobs)

    def pending(self, replicas: Sequence[Replica]) -> list[Replica]:
        def finished(replica: Replica) -> bool:
            record = read_record(self.workdir, replica.key)
            if not record or not self.keep or "predictions" not in record:  # inner, or diverged
                return bool(record)
            return checkpoint_path(self.workdir, replica.key).exists()

        return [replica for replica in replicas if not finished(replica)]


def run_study(
    config: Config, workdir: str | Path | None = None, only: Sequence[str] = ()
) -> dict[str, Any]:
    """Trains and writes the report, as `python -m mammojax.run` does.

    Only what the workdir lacks is trained, so the same call resumes a run or adds seeds to it.

    Args:
        config: A config, or the path of its file.
        workdir: The folder for the results. The default is `runs/` and the config's name.
        only: Runs only the trials whose names match one of these patterns, as in `["GoogLeNet*"]`.

    Returns:
        The content of `summary.json`: see docs/statistics.md. If several processes share the study,
        all but the first get an empty dictionary.

    Example:
        >>> config = mammojax.load_config("configs/quickstart.py", {"seeds": 1})
        >>> config.data.path = "my-masses"
        >>> trial = mammojax.run_study(config, "runs/mine")["trials"][0]
        >>> low, high = trial["auc_ci"]
        >>> low < trial["auc_mean"] < high
        True
    """
    with reused_memory(), kept_compilations():
        work = _checked_work(config, workdir, only)
        _check_disk(work)
        with _claimed(work):
            _train(work)
            processes.wait_for_the_others()
            return _write_results(work) if processes.leads() else {}


def estimate_study(
    config: Config, workdir: str | Path | None = None, only: Sequence[str] = ()
) -> list[Forecast]:
    """Estimates the time, memory and disk that `run_study` would need, as `--dry_run` does.

    Args:
        config, workdir, only: As for `run_study`. Nothing is written in `workdir`.

    Returns:
        An estimate for each group of trials that train together. It has the `trials`' names, the
        counts of `replicas` and of those still `to_train`, `seconds`, `memory_bytes` and
        `disk_bytes`.

    Example:
        >>> (estimate,) = mammojax.estimate_study("configs/quickstart.py")
        >>> estimate.trials, estimate.to_train
        (['quickstart'], 20)
    """
    work = _checked_work(config, workdir, only)
    return estimate_groups([(g, work.pending(g.replicas)) for g in work.groups], work.keep)


def default_workdir(config: ConfigDict) -> Path:
    return Path("runs") / safe_name(config.name or "run")


def _checked_work(config: Config, workdir: str | Path | None, only: Sequence[str]) -> _Work:
    loaded = with_sweep(as_config(config))
    folder = Path(workdir).expanduser() if workdir else default_workdir(loaded)
    stored_run(folder)  # refuses a foreign folder before any data is read
    patterns = [only] if isinstance(only, str) else only
    jobs = resolve_jobs(select_trials(expand_trials(loaded), patterns), folder)
    for job in jobs if loaded.gallery.stage else ():
        saliency_stage(job.model, loaded.gallery.stage)  # refuses a stage that has no map
    check_columns(jobs[0].rois.table, Options(**loaded.report))
    run = merge_run(folder, loaded, expand_trials(loaded), jobs)  # refuses a conflict
    return _Work(loaded, folder, jobs, group_jobs(jobs), run)


def _check_disk(work: _Work) -> None:
    replicas = [replica for group in work.groups for replica in work.pending(group.replicas)]
    needed = checkpoint_bytes(replicas) if work.keep else 0
    existing = next(p for p in (work.workdir, *work.workdir.absolute().parents) if p.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        raise UserError(
            f"The checkpoints need {needed / GB:.2f} GB, and {work.workdir} has "
            f"{free / GB:.2f} GB free. Pass another --workdir, or --config.checkpoint.keep=none."
        )


@contextmanager
def _claimed(work: _Work) -> Iterator[None]:
    """The leading process locks the workdir and writes what all replicas share."""
    with ExitStack() as held:
        if processes.leads():
            held.enter_context(locked(work.workdir))
            write_json(work.workdir / "config.json", work.merged_run())
            save_fingerprints(work.workdir, work.jobs[0].rois, (job.seen for job in work.jobs))
            for job in work.jobs if work.keep else ():
                path = checkpoint_path(work.workdir, job.frozen_checkpoint)
                if job.frozen_checkpoint and not path.exists():
                    save_weights(path, job.frozen_weights())
        processes.start_together(digest(work.keys))
        yield


def _train(work: _Work) -> None:
    # Dealt from the whole study, so processes need agree neither on a plan nor on what is finished.
    mine = set(processes.own_share(work.keys))
    todo = {g: work.pending([r for r in g.replicas if r.key in mine]) for g in work.groups}
    rois, waiting = work.jobs[0].rois, sum(map(len, todo.values()))
    say(
        f"{len(rois):,} ROIs from {rois.source}. To train: {waiting} of {len(work.keys)} replicas "
        "(a model for each trial, fold and seed)."
    )
    cache = FeatureCache(work.config.plan.cache_gb * GB)
    groups, keeper = [g for g in todo if todo[g]], Keeper(work.workdir, work.run, work.keep)
    with compiled_ahead(groups) as wait_for:
        for together in taken_together(groups):
            for group in together:
                wait_for(group)
            train_groups(keeper, {group: todo[group] for group in together}, cache)


def _write_results(work: _Work) -> dict[str, Any]:
    from mammojax.figures.report import write_report
    from mammojax.study.illustration import illustrate

    if missing := sum(len(work.pending(group.replicas)) for group in work.groups):
        raise UserError(
            f"{work.workdir} lacks {missing} replicas of the other processes. Check that all "
            "share this folder, and repeat the command."
        )
    write_tables(work.workdir, work.merged_run(), work.jobs[0])
    summary = write_report(work.workdir)
    illustrate(work.workdir, work.jobs)
    return summary
