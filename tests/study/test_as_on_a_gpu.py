"""The plan, operations and compilation of a GPU, on whichever device the tests have."""

import re

import jax
import numpy as np
import pytest

from mammojax import load_results, run_study
from mammojax.config import grid
from mammojax.models.ops.backend import plain_operations
from mammojax.study import runner
from tests import tiny

# No other test has these models, so all their steps are traced here. The second stage's map is
# large enough for the library's convolution, and the third's is not.
SETTINGS = {
    "model__batch_norm": True,
    "model__frozen_paths": "second/reduce",
    "train__epochs": 1,
    "train__learning_rate": 1e-4,
}
LADDER = grid({"model.freeze": ["C0", "first"]})


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def test_stacked_convolutions_equal_the_plain_loop(gpu):
    stacked = tiny.train(tiny.config(LADDER, **SETTINGS, data__size=38))
    with plain_operations(True):
        plain = tiny.train(
            tiny.config(LADDER, **SETTINGS, data__size=38, plan__cut=0, plan__width=1)
        )
    for key, outcome in plain.items():
        assert np.ptp(outcome.scores) > 5e-4
        np.testing.assert_allclose(stacked[key].scores, outcome.scores, atol=5e-5)


def test_every_step_is_compiled_before_its_group_trains(gpu, monkeypatch, caplog, tmp_path):
    during = []

    def train_group(*arguments, train=runner.train_group):
        caplog.clear()
        with jax.log_compiles():  # of this thread alone
            jax.jit(lambda: 0)()
            train(*arguments)
        during.extend(re.findall(r"Compiling jit\((.*?)\)", caplog.text))

    monkeypatch.setattr(runner, "train_group", train_group)
    run_study(tiny.config(LADDER, **SETTINGS, data__size=18), tmp_path)
    assert len(load_results(tmp_path).replicas) == 8
    assert "<lambda>" in during
    assert not [name for name in during if name.endswith("_step")]
