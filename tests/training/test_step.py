"""Freezing, padding and added batch normalisation, on single steps."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mammojax.data.views import view_maps
from mammojax.errors import UserError
from mammojax.models.layers import Dropout
from mammojax.models.stages import Mode, from_pixels, run_stages
from mammojax.training.features import Bank
from mammojax.training.freezing import FROZEN, optimizer
from mammojax.training.recipe import Recipe
from mammojax.training.replicas import Batch
from mammojax.training.rmsd import weight_change
from mammojax.training.step import Shared, initial_state, score_step, train_step
from tests import tiny


def begin(**changes):
    job = tiny.job(**changes)
    frozen, weights = job.start.frozen(job.model), job.start.changing(job.model, 0)
    shared = Shared(frozen, Bank(job.rois.pixels, view_maps(job.rois.table["roi"])))
    state = initial_state(job.model, frozen, weights, jnp.uint32(0), jnp.float32(1e-2), Recipe())
    return job, shared, state


def batch_of(rois, real):
    rois, zeros = np.array(rois, np.int32), np.zeros(len(rois), np.int32)
    return Batch(rois, zeros, zeros.astype(np.float32), rois % 2, np.array(real, np.float32))


def step(function, job, *arguments):
    return jax.jit(functools.partial(function, job.model))(*arguments)


def test_padding_rows_affect_no_weight_statistic_or_loss():
    job, shared, state = begin(model__freeze="C0", model__batch_norm=True, model__auxiliary=True)
    real = [1, 1, 1, 1, 1, 0, 0, 0]
    one, (losses, _) = step(
        train_step, job, shared, state, batch_of([0, 1, 2, 3, 4, 9, 9, 9], real)
    )
    other, (others, _) = step(train_step, job, shared, state, batch_of(range(8), real))
    np.testing.assert_array_equal(losses[:5], others[:5])
    slack = 0 if jax.default_backend() == "cpu" else 1e-7  # a GPU's sums vary in their order
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=0, atol=slack), one, other)
    assert not np.array_equal(one.weights["second/conv/mean"], state.weights["second/conv/mean"])


def test_an_empty_batch_keeps_the_whole_state():
    job, shared, state = begin(model__freeze="first")
    state, _ = step(train_step, job, shared, state, batch_of(range(4), [1] * 4))
    after, _ = step(train_step, job, shared, state, batch_of(range(4), [0] * 4))
    jax.tree.map(np.testing.assert_array_equal, after, state)


def test_frozen_weights_get_no_update_and_no_optimizer_state():
    job, shared, state = begin(model__freeze="first", model__frozen_paths="second/reduce")
    every = shared.frozen | state.weights
    assert {path.rpartition("/")[0] for path in shared.frozen} == {"first/conv", "second/reduce"}
    transform = optimizer(job.model.labels, 1e-2)
    with jax.numpy_dtype_promotion("standard"):
        updates, moments = transform.update(
            jax.tree.map(jnp.ones_like, every), transform.init(every)
        )
    moved = optax.apply_updates(every, updates)
    statistics = {"second/conv/mean", "second/conv/variance"}
    for path, value in every.items():
        still = job.model.labels[path] == FROZEN or path in statistics
        assert np.array_equal(moved[path], value) == still
    assert len(jax.tree.leaves(moments)) == 1 + 2 * (len(state.weights) - len(statistics))


def test_frozen_layers_run_in_inference_mode_also_after_a_trained_one():
    # With the head frozen too, a training step may use no dropout and no batch statistic.
    job, shared, state = begin(model__freeze="C0", model__frozen_paths="second,third,head")
    batch = batch_of(range(8), [1] * 8)
    after, (_, margins) = step(train_step, job, shared, state, batch)
    np.testing.assert_allclose(margins, step(score_step, job, shared, state, batch)[1], atol=1e-6)
    assert set(after.weights) == {"first/conv/kernel", "first/conv/bias"}
    assert not np.array_equal(
        after.weights["first/conv/kernel"], state.weights["first/conv/kernel"]
    )


def test_an_auxiliary_classifier_trains_with_its_stage_and_is_dropped_with_it():
    job, shared, state = begin(model__freeze="first", model__auxiliary=True)
    after, _ = step(train_step, job, shared, state, batch_of(range(8), [1] * 8))
    path = "second/auxiliary/logits/kernel"
    assert not np.array_equal(after.weights[path], state.weights[path])
    assert path not in tiny.job(model__freeze="second", model__auxiliary=True).model.shapes


def test_added_batch_norm_starts_as_the_identity(monkeypatch):
    # No update and no momentum: the final weights are the calibrated ones.
    monkeypatch.setattr("mammojax.training.step._MOMENTUM", 1.0)
    changes = {"model__freeze": "C0", "model__frozen_paths": "second", "data__size": 20}
    changes |= {"train__learning_rate": 0.0, "train__epochs": 1}
    plain = tiny.train(tiny.config(**changes))
    normed = tiny.train(tiny.config(**changes, model__batch_norm=True))
    for key, outcome in plain.items():
        np.testing.assert_allclose(normed[key].scores, outcome.scores, atol=1e-5)
    folds = [normed["tiny", fold, 0].weights for fold in "01"]
    assert not np.allclose(folds[0]["third/conv/mean"], folds[1]["third/conv/mean"])

    job = tiny.job(**changes, model__batch_norm=True)
    assert job.model.added_norms == ("first/conv", "third/conv")
    x = from_pixels(job.rois.pixels[job.folds[0][0].train])
    weights = job.start.frozen(job.model) | folds[0]
    on_batch = Mode(jnp.ones(x.shape[-2]), on_batch=job.model.added_norms)
    inference, training = (
        run_stages(job.model.stages[:-1], weights, x, mode).value for mode in (None, on_batch)
    )
    assert 0 < jnp.linalg.norm(training - inference) < 0.15 * jnp.linalg.norm(inference)


def test_bfloat16_computes_nearly_the_same_with_float32_weights():
    changes = {"model__freeze": "first", "model__batch_norm": True, "seeds": 1, "train__epochs": 1}
    exact = tiny.train(tiny.config(**changes))
    for key, outcome in tiny.train(tiny.config(**changes, train__precision="bfloat16")).items():
        assert {value.dtype for value in outcome.weights.values()} == {np.dtype("float32")}
        assert 0 < abs(outcome.scores - exact[key].scores).max() < 0.02


def test_dropout_masks_have_the_rate_and_are_unrelated_between_keys_and_neighbours():
    ones = jnp.ones((256, 1024))
    one, other = (
        np.asarray(Dropout(0.4).apply({}, ones, rngs={"dropout": jax.random.key(n)}))
        for n in (0, 1)
    )
    assert (one == 0).mean() == pytest.approx(0.4, abs=0.005)
    assert one.mean() == pytest.approx(1, abs=0.01)
    for neighbour in (other, np.roll(one, 1, axis=0), np.roll(one, 1, axis=1)):
        assert abs(np.corrcoef(one.ravel(), neighbour.ravel())[0, 1]) < 0.01


def test_rmsd_is_over_all_kernels_of_a_stage_and_nothing_else():
    start = {"a/x/kernel": np.full(3, 2.0), "a/y/kernel": np.full(1, 2.0), "a/y/bias": np.ones(1)}
    start |= {"a/auxiliary/z/kernel": np.ones(9), "ab/x/kernel": np.ones(9)}
    end = {path: value + 6 * (path != "a/x/kernel") for path, value in start.items()}
    assert weight_change(start, end, "a") == pytest.approx((3.0, 1.5))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__freeze": "I9z"}, "Valid: C0, T2, first, second, third, all"),
        ({"model__frozen_paths": "secnd"}, "second/conv"),
        ({"model__frozen_paths": "*"}, "freezes every weight"),
        ({"model__tap": "head"}, "Valid: first, second, third"),
        ({"model__name": "googlnet"}, "Did you mean 'googlenet'"),
        ({"model__name": "resnet18"}, "needs at least 64"),
    ],
)
def test_a_wrong_name_lists_the_right_ones(changes, message):
    with pytest.raises(UserError, match=message):
        tiny.job(**changes)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("size", [16, 40])
def test_cuda_gets_library_convolutions_for_large_maps_only(precision, size, monkeypatch):
    job, shared, state = begin(model__freeze="C0", train__precision=precision, data__size=size)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    compiled = jax.jit(functools.partial(train_step, job.model))
    traced = compiled.trace(shared, state, batch_of(range(8), [1] * 8))
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert ("stablehlo.convolution" in program) == (size == 40)
