import jax
import pytest

from mammojax import load_config
from mammojax.config.trials import expand_trials
from mammojax.data.rois import Rois
from mammojax.errors import UserError
from mammojax.study.jobs import resolve_jobs
from mammojax.training.model import build_model
from mammojax.training.planner import make_plan, plan_ladder


@pytest.fixture(autouse=True)
def one_cpu(monkeypatch):
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")


def plan(file, size=128, rois=1696, replicas=20, **overrides):
    config = load_config(
        f"configs/{file}.py", {k.replace("__", "."): v for k, v in overrides.items()}
    )
    settings = expand_trials(config)[0].settings
    return make_plan(build_model(settings, size), settings, rois, replicas)


def test_heads_are_stacked_and_convolutions_take_turns():
    head, deep = (
        plan("googlenet_i5c", plan__memory_gb=16),
        plan("googlenet_c12", plan__memory_gb=16),
    )
    assert (head.cut, head.width, head.scan) == (10, 20, True)
    assert (deep.cut, deep.width, deep.scan) == (1, 1, False)


def test_a_gpu_stacks_convolutions_until_it_is_full(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    options = {"plan__memory_gb": 50, "train__precision": "bfloat16"}
    widths = [plan("googlenet_c12", size=size, **options).width for size in (64, 128, 512)]
    assert widths == [10, 7, 1]


def test_two_stacks_of_convolutions_train_at_once_if_both_fit():
    plans = [plan("googlenet_c12", plan__memory_gb=gb) for gb in (16, 6)]
    assert [(each.cut, each.lanes) for each in plans] == [(1, 2), (1, 1)]
    assert plan("googlenet_c12", replicas=1, plan__memory_gb=16).lanes == 1


def test_a_ladder_of_samalas_size_keeps_to_a_16_gb_machines_budget(monkeypatch):
    settings = {"model.name": "googlenet", "model.weights": "random", "plan.memory_gb": 0.7 * 16}
    settings |= {"data.size": 256, "data.phantom_patients": 8}
    jobs = resolve_jobs(expand_trials(load_config("experiments/samala_freeze_depth.py", settings)))
    monkeypatch.setattr(Rois, "__len__", lambda self: 3500)
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    plans = plan_ladder([job.replicas for job in jobs])
    assert max(each.bytes for each in plans) <= 0.7 * 16e9
    assert [each.cut for each in plans] == [0] * 8 + [8, 9, 10]
    assert [each.lockstep for each in plans] == [False] + [True] * 7 + [False] * 3


def test_a_small_budget_moves_the_cut_past_a_larger_bank():
    # Block 3a's output is larger than the stem's.
    cuts = [plan("googlenet_c12", model__freeze="I3b", plan__memory_gb=gb).cut for gb in (9, 6, 3)]
    assert cuts == [2, 1, 0]


def test_a_small_budget_narrows_the_stack():
    made = plan("alexnet_c5", size=227, plan__width=20, plan__memory_gb=8)
    assert 1 < made.width < 5
    assert made.bytes <= 8e9


def test_what_cannot_fit_is_refused_with_the_remedy():
    with pytest.raises(UserError, match=r"needs about .* Lower train\.batch_size"):
        plan("googlenet_c0", size=1024, plan__memory_gb=8)
