"""Members score together as they would apart."""

from collections import Counter
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.special import softmax

from mammojax.inference import members
from mammojax.inference.ensemble import _frozen_weights
from mammojax.inference.members import Member, score_members
from mammojax.models.stages import from_pixels, run_stages
from mammojax.training.model import starting_weights
from mammojax.training.step import infer_stage
from tests import tiny


@pytest.fixture(scope="module")
def party():
    """One member ends early, one goes on, and one has other values from the second stage on."""
    models = [tiny.job(model__tap=tap).model for tap in ("second", "", "")]
    frozen = [starting_weights(model, {}, model.frozen_after(), 0) for model in models]
    frozen[2]["second/conv/kernel"] = -frozen[2]["second/conv/kernel"]
    trials = [SimpleNamespace(frozen_checkpoint=i, frozen=w.copy) for i, w in enumerate(frozen)]
    heads = [[starting_weights(m, {}, m.changing, seed) for seed in (1, 2)] for m in models]
    parts = zip(models, _frozen_weights(trials), heads, strict=True)
    return [Member(*each, "roi", 1, None, ()) for each in parts]


def scores(party, pixels):
    return score_members(party, [pixels] * 3, [np.zeros((len(pixels), 0))] * 3)


def test_each_member_gets_its_own_scores_over_several_chunks(party):
    pixels = np.random.default_rng(0).uniform(0, 255, (19, 16, 16)).astype(np.float32)
    for member, ours in zip(party, scores(party, pixels), strict=True):
        network = jax.jit(run_stages, static_argnums=0)
        stages, x = member.model.stages, from_pixels(pixels)
        logits = [network(stages, member.frozen | own, x) for own in member.replicas]
        np.testing.assert_allclose(ours, softmax(logits, axis=-1)[..., 1].mean(axis=0), atol=1e-5)


def test_a_frozen_stage_runs_once_for_the_members_that_share_it(party):
    runs = Counter()

    def call(part, *static):
        runs.update([static[0].name] if part is infer_stage else [])
        return lambda *arguments: np.zeros(1)

    members._margins(members._Party(party, np.zeros((1, 16, 16)), [np.zeros((1, 0))] * 3), call, 0)
    assert runs == {"first": 1, "second": 2, "third": 2, "head": 6}
