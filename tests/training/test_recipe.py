import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from mammojax import UserError
from mammojax.training.losses import cross_entropy, generalised
from mammojax.training.optimizer import transformation
from tests import tiny
from tests.training.test_step import batch_of, begin, step

MARGINS, LABELS = jnp.array([-30.0, -2, 0, 0.5, 3, 30]), jnp.array([1, 1, 0, 1, 0, 1])
LOGITS = jnp.stack([0 * MARGINS, MARGINS], axis=1)


def test_the_generalised_loss_follows_its_formula_and_lets_go_of_hopeless_labels():
    right = np.where(LABELS, 1, -1) * np.asarray(MARGINS, float)
    expected = (1 - (1 / (1 + np.exp(-right))) ** 0.7) / 0.7
    np.testing.assert_allclose(generalised(LOGITS, LABELS), expected, atol=1e-6)
    slopes = [
        jax.grad(lambda x, f=f: f(x, LABELS)[0])(LOGITS) for f in (cross_entropy, generalised)
    ]
    assert [slope[0, 1] for slope in slopes] == [pytest.approx(-1), pytest.approx(0, abs=1e-6)]


def test_class_weights_are_scikit_learns_for_the_labels_as_trained_on():
    job, shared, state = begin(train__class_weights=True, corrupt__labels=0.4)
    rows = job.replicas[0].fold.train
    labels = job.replicas[0].labels[rows].astype(np.int32)
    assert labels.mean() != 0.5
    batch = batch_of(rows, [1] * len(rows))._replace(labels=labels)
    losses, margins = map(np.asarray, step(job, shared, state, batch)[1])
    weights = compute_sample_weight("balanced", labels)
    expected = log_loss(labels, 1 / (1 + np.exp(-margins)), sample_weight=weights)
    assert losses.mean() == pytest.approx(expected, rel=1e-5)


def test_the_cosine_schedule_is_optaxs_after_one_epoch_of_warming_up():
    def rates(**changes):
        values = tiny.job(train__epochs=10, train__learning_rate=1, **changes).replicas[0].values
        one = {"head": {"bias": jnp.ones(())}}

        def rate(step):
            tx = transformation(optax.sgd, {"head/bias": "other 0"}, values, step)
            return -tx.update(one, tx.init(one), one)[0]["head"]["bias"]

        return jax.vmap(rate)(steps)

    steps = jnp.arange(30)
    with jax.numpy_dtype_promotion("standard"):
        expected = optax.cosine_decay_schedule(1, 30)(steps) * jnp.minimum((steps + 1) / 3, 1)
    np.testing.assert_allclose(rates(train__schedule="cosine"), expected, atol=1e-6)
    assert (rates() == 1).all()


def test_clipping_decay_and_each_stages_rate_follow_their_formulas():
    settings = {"model__freeze": "first", "train__optimizer": "sgd", "train__learning_rate": 0.5}

    def moves(**changes):
        job, shared, state = begin(**settings, **changes)
        after, _ = step(job, shared, state, batch_of(range(8), [1] * 8))
        return state.params, {path: after.params[path] - w for path, w in state.params.items()}

    start, plain = moves()
    norm = float(optax.tree.norm(plain)) / 0.5
    changes = {"train__clip_norm": norm / 4, "train__weight_decay": 0.1, "train__stage_decay": 0.5}
    for path, move in moves(**changes)[1].items():
        decay = 0.5 * 0.1 * start[path] * path.endswith("kernel")
        share = {"head": 1, "third": 0.5, "second": 0.25}[path.partition("/")[0]]
        np.testing.assert_allclose(move, share * (plain[path] / 4 - decay), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lbfgs", "needs the value of the loss"),
        ("AdamW", "Did you mean 'adamw'"),
        ("chain", "Valid"),
    ],
)
def test_an_optimizer_that_cannot_be_used_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        tiny.job(train__optimizer=name)


def test_each_recipe_changes_training_and_is_the_same_in_a_stack_as_alone():
    changes = [
        {"train.class_weights": False},
        {"train.class_weights": True},
        {"train.loss": "generalised"},
        {"train.weight_decay": 1.0},
        {"train.clip_norm": 1e-7},
        {"train.schedule": "cosine"},
    ]
    stacked = tiny.train(tiny.config(changes, seeds=1, corrupt__labels=0.4))
    for key, alone in tiny.train(
        tiny.config(changes, seeds=1, corrupt__labels=0.4, plan__width=1)
    ).items():
        np.testing.assert_allclose(stacked[key].scores, alone.scores, atol=1e-5)
    heads = {o.weights["head/logits/bias"].tobytes() for key, o in stacked.items() if key[1] == "0"}
    assert len(heads) == len(changes)


def test_averaged_weights_are_the_mean_of_those_that_shorter_runs_end_with():
    sweep = [{"name": str(epochs), "train.epochs": epochs} for epochs in (2, 3, 4)]
    sweep += [{"name": f"from {n}", "train.epochs": 4, "train.average_from": n} for n in (2, 9)]
    outcomes = tiny.train(tiny.config(sweep, seeds=1, model__freeze="first"))
    weights = {name: o.weights for (name, fold, _), o in outcomes.items() if fold == "0"}
    assert any(path.endswith("variance") for path in weights["4"])
    for path, last in weights["4"].items():
        mean = np.mean([weights[epochs][path] for epochs in "234"], axis=0)
        np.testing.assert_allclose(weights["from 2"][path], mean, rtol=1e-5, atol=1e-6)
        np.testing.assert_array_equal(weights["from 9"][path], last)
    with pytest.raises(UserError, match="to never or plateau"):
        tiny.job(train__average_from=2, train__stop="early")
