"""The plan, operations and compilation of a GPU, on whichever device the tests have."""

import re

import jax
import numpy as np
import pytest

from mammojax import load_config, load_results, run_study
from mammojax.config import grid
from mammojax.models.ops.backend import plain_operations
from mammojax.models.stages import of_stage
from mammojax.study import ahead, runner
from mammojax.training.stack import traced_only
from mammojax.training.step import backward, forward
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


@pytest.mark.parametrize(("chained", "size"), [(False, 18), (True, 22)])
def test_every_step_is_compiled_before_its_group_trains(
    chained, size, gpu, monkeypatch, caplog, tmp_path
):
    during = []

    def train_groups(*arguments, train=runner.train_groups):
        caplog.clear()
        with jax.log_compiles():  # of this thread alone
            jax.jit(lambda: 0)()
            train(*arguments)
        during.extend(re.findall(r"Compiling jit\((.*?)\)", caplog.text))

    monkeypatch.setattr(runner, "train_groups", train_groups)
    run_study(tiny.config(LADDER, **SETTINGS, data__size=size, plan__chained=chained), tmp_path)
    assert len(load_results(tmp_path).replicas) == 8
    assert "<lambda>" in during
    assert not [name for name in during if re.search("_step|ward|update|probe|infer|frozen", name)]


@pytest.mark.full
def test_googlenets_ladder_compiles_each_layer_about_once_and_lowers_for_cuda(gpu, monkeypatch):
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    settings = {"model.name": "googlenet", "model.weights": "random", "train.epochs": 30}
    settings |= {"data.size": 256, "data.phantom_patients": 16, "plan.memory_gb": 65}
    config = load_config("experiments/samala_freeze_depth.py", settings)
    config.train.precision = "bfloat16"
    groups, programs, compiled = tiny.groups(config), {}, 0
    for group in groups[:-1]:  # the last trains a head
        ahead.trace_steps(group, traced_only(group.plan, programs.setdefault))
    assert len({group.plan.stack for group in groups[:-1]}) == 1
    for (part, static, *_), traced in programs.items():
        assert "stablehlo" in traced.lower(lowering_platforms=("cuda",)).as_text()
        if part is forward:
            compiled += len(of_stage(dict.fromkeys(groups[0].job.model.outline.kernels), static[0]))
    assert 58 <= compiled <= 1.5 * 58
    assert sum(part is backward for part, *_ in programs) == len(groups[0].job.model.stages)
