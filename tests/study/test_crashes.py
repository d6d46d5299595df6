"""The same command resumes after any interruption, and ends with the same results."""

import errno
import random
import signal
import time

import pytest
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader

from mammojax import run_study
from mammojax.study import unfinished
from mammojax.training import loop
from tests import stock, tiny
from tests.study.commands import finish, python, start, write_config

TABLES = ("predictions.csv", "history.csv", "rmsd.csv", "replicas.csv", "summary.json")


def contents(workdir):
    return {name: (workdir / name).read_bytes() for name in TABLES}


def events(workdir):
    files = sorted(workdir.glob("tensorboard/*/*/*"))
    return [list(RawEventFileLoader(str(file)).Load()) for file in files]


@pytest.mark.parametrize(
    "model",
    [
        pytest.param({"model__freeze": "second", "model__batch_norm": True}, id="shipped"),
        pytest.param(stock.EVERYTHING, id="own", marks=pytest.mark.full),
    ],
)
def test_a_full_disk_costs_no_saved_epoch(model, tmp_path, monkeypatch):
    config = tiny.config(
        **model,
        seeds=1,
        train__stop="early",
        train__epochs=6,
        plan__width=2,
        checkpoint__minutes=0,
    )
    run_study(config, tmp_path / "whole")
    epochs, run_epoch, save = [], loop._epoch, unfinished.save_tree

    def counted(setup, running, *rest):
        epochs.append(len(running[0].history) + 1)
        return run_epoch(setup, running, *rest)

    def fills_up(path, arrays):
        if epochs == [1, 2, 3, 4]:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(path, arrays)

    monkeypatch.setattr(loop, "_epoch", counted)
    monkeypatch.setattr(unfinished, "save_tree", fills_up)
    with pytest.raises(OSError, match="No space"):
        run_study(config, tmp_path / "broken")
    assert [len(logged) for logged in events(tmp_path / "broken")] == [1 + 4] * 2, "while training"
    run_study(config, tmp_path / "broken")
    assert events(tmp_path / "broken") == events(tmp_path / "whole")
    assert epochs == [1, 2, 3, 4, 4, 5, 6]
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")
    assert not any((tmp_path / "broken" / unfinished.UNFINISHED).glob("*"))


@pytest.mark.full
def test_a_study_killed_at_20_random_moments_ends_as_if_it_never_was(tmp_path):
    sweep = "[{'model.freeze': depth} for depth in ('first', 'second', 'all')]"
    write_config(
        tmp_path, f"{sweep}, train__epochs=30, checkpoint__minutes=0, checkpoint__keep='all'"
    )
    command = ("-m", "mammojax.run", "--config=mine.py")
    whole = python(*command, "--workdir=whole", cwd=tmp_path, MAMMOJAX_CACHE=str(tmp_path / "a"))
    assert whole.returncode == 0, whole.stderr
    draw, cache = random.Random(0), {"MAMMOJAX_CACHE": str(tmp_path / "b")}
    for kill in range(20):
        process = start(*command, "--workdir=killed", cwd=tmp_path, **cache)
        assert "To train" in process.stderr.readline()
        # Every other kill waits for a checkpoint or cache entry that is half written.
        while kill % 2 and process.poll() is None and not any(tmp_path.glob("[kb]*/*/.partial-*")):
            time.sleep(0.001)
        time.sleep(0 if kill % 2 else draw.uniform(0, 1.5))
        assert process.poll() is None, "the study ended before it was killed"
        process.send_signal(draw.choice([signal.SIGKILL] * 2 + [signal.SIGTERM, signal.SIGINT]))
        finish(process)
    last = python(*command, "--workdir=killed", cwd=tmp_path, **cache)
    assert last.returncode == 0, last.stderr
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")
