import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from mammojax.training.recipe import Recipe, rate_factor, recipe_of, row_losses
from tests import tiny

MARGINS, LABELS = jnp.array([-30.0, -2, 0, 0.5, 3, 30]), jnp.array([1, 1, 0, 1, 0, 1])


def test_the_generalised_loss_follows_its_formula_and_lets_go_of_hopeless_labels():
    right = np.where(LABELS, 1, -1) * np.asarray(MARGINS, float)
    expected = (1 - (1 / (1 + np.exp(-right))) ** 0.7) / 0.7
    robust = Recipe(generalised=True)
    np.testing.assert_allclose(row_losses(robust, MARGINS, LABELS), expected, atol=1e-6)
    slopes = [
        jax.grad(lambda m, r=r: row_losses(r, m, LABELS)[0])(MARGINS) for r in (Recipe(), robust)
    ]
    assert [slope[0] for slope in slopes] == [pytest.approx(-1), pytest.approx(0, abs=1e-6)]


def test_class_weights_are_scikit_learns_for_the_labels_as_trained_on():
    replica = tiny.job(train__class_weights=True, corrupt__labels=0.4).tasks[0].replica()
    labels = replica.labels[replica.fold.train]
    assert labels.mean() != 0.5
    margins = np.linspace(-3, 3, len(labels), dtype=np.float32)
    weights = compute_sample_weight("balanced", labels)
    expected = log_loss(labels, 1 / (1 + np.exp(-margins)), sample_weight=weights)
    recipe = jax.tree.map(jnp.asarray, recipe_of(replica))
    assert row_losses(recipe, margins, labels).mean() == pytest.approx(expected)


def test_the_cosine_schedule_is_optaxs_after_one_epoch_of_warming_up():
    recipe = recipe_of(tiny.job(train__schedule="cosine", train__epochs=10).tasks[0].replica())
    steps = jnp.arange(30)
    with jax.numpy_dtype_promotion("standard"):
        expected = optax.cosine_decay_schedule(1, 30)(steps) * jnp.minimum((steps + 1) / 3, 1)
    np.testing.assert_allclose(rate_factor(recipe, steps), expected, atol=1e-6)
    assert (rate_factor(Recipe(), steps) == 1).all()


def test_each_recipe_changes_training_and_is_the_same_in_a_stack_as_alone():
    changes = [
        {"train.class_weights": False},
        {"train.class_weights": True},
        {"train.loss": "generalised"},
        {"train.schedule": "cosine"},
    ]
    stacked = tiny.train(tiny.config(changes, seeds=1, corrupt__labels=0.4))
    for key, alone in tiny.train(
        tiny.config(changes, seeds=1, corrupt__labels=0.4, plan__width=1)
    ).items():
        np.testing.assert_allclose(stacked[key].scores, alone.scores, atol=1e-5)
    heads = {o.weights["head/logits/bias"].tobytes() for key, o in stacked.items() if key[1] == "0"}
    assert len(heads) == len(changes)
