"""What a workdir's checkpoints hold."""

from pathlib import Path
from typing import Any

from mammojax.config.loading import Config
from mammojax.errors import UserError
from mammojax.models.stages import stage_of
from mammojax.study.checkpoints import checkpoint_path, stored_shapes
from mammojax.study.own_code import stored_model
from mammojax.study.stored import read_record
from mammojax.study.workdir import replicas_of, stored_run


def describe_checkpoints(workdir: str | Path, config: Config | None = None) -> list[dict[str, Any]]:
    """Lists the weights that a run has kept, as `python -m mammojax.inspect_checkpoint` does.

    Args:
        workdir: A run.
        config: A config or its file. If given, it must define the run's own network and head.

    Returns:
        A dictionary for each replica, with its `trial`, `fold`, `seed`, `step` and `stages`.
        A stage has its `name`, whether it was `frozen`, its `rmsd`, and its `weights`' shapes.

    Example:
        >>> replica = mammojax.describe_checkpoints("runs/mine")[0]
        >>> [stage["name"] for stage in replica["stages"] if not stage["frozen"]]
        ['head']
    """
    workdir = Path(workdir).expanduser()
    run = stored_run(workdir)
    if run is None:
        raise UserError(f"{workdir} holds no run. Give the workdir of `python -m mammojax.run`.")
    for entry in run["trials"] if config is not None else ():
        stored_model(workdir, entry, config)
    shared = {
        path.name: stored_shapes(path) for path in checkpoint_path(workdir, "").glob("frozen-*")
    }
    replicas = []
    for trial, fold, seed, key in replicas_of(run):
        record, path = read_record(workdir, key), checkpoint_path(workdir, key)
        if not record or "rmsd" not in record or not path.exists():
            continue
        own = stored_shapes(path)
        shapes = shared.get(trial["frozen_checkpoint"], {}) | own
        stages = [
            {
                "name": stage,
                "frozen": stage not in map(stage_of, own) and stage in map(stage_of, shapes),
                "rmsd": rmsd,
                "weights": {
                    path: {"shape": list(shape), "frozen": path not in own}
                    for path, shape in shapes.items()
                    if stage_of(path) == stage
                },
            }
            for stage, rmsd in zip(record["rmsd"]["stage"], record["rmsd"]["rmsd"], strict=True)
        ]
        name = {
            "trial": trial["name"],
            "fold": fold,
            "seed": seed,
            "synthetic": run["data"]["synthetic"],
        }
        replicas.append(
            name | {"step": record["replica"]["steps"], "path": str(path), "stages": stages}
        )
    if not replicas:
        raise UserError(
            f"{workdir} has no checkpoints. Repeat its run with --config.checkpoint.keep=all."
        )
    return replicas
