"""Gradients and Adam steps of the real training step against PyTorch's."""

import functools
from collections import ChainMap, deque

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from mammojax.models.architectures import ARCHITECTURES
from mammojax.models.ops.backend import compile_network
from mammojax.models.weights.conversion import convert_tensors
from mammojax.training.batches import Batch
from mammojax.training.step import train_step
from tests.models import oracles
from tests.training.test_step import begin

RATE = 1e-5


def share_close_calls(monkeypatch):
    """Gives PyTorch's ReLUs our decision wherever the input is within rounding of 0.

    One that tips the other way moves every gradient by 0.5%, and which do depends on the processor.
    """
    import torch

    inputs = deque()

    def ours(x):
        jax.debug.callback(lambda seen: inputs.append(np.array(seen)), x, ordered=True)
        return jax.nn.relu(x)

    def theirs(_, x):
        open_for_us = torch.from_numpy(inputs.popleft() > 0).permute(2, 3, 0, 1)
        return x * torch.where(x.abs() < 1e-3 * x.std(), open_for_us, x > 0)

    monkeypatch.setattr("flax.linen.relu", ours)
    monkeypatch.setattr(torch.nn.ReLU, "forward", theirs)


@pytest.mark.full
@pytest.mark.parametrize(("name", "tap"), [("resnet18", "layer4"), ("alexnet_tv", "conv5")])
@pytest.mark.parametrize(("smooth", "step_tolerance"), [(False, 5e-2), (True, 5e-3)])
def test_gradients_and_three_adam_steps(name, tap, smooth, step_tolerance, monkeypatch):
    """Softplus leaves fewer gradients near 0, and so allows a sharper check of Adam's steps."""
    import torch

    torch.manual_seed(0)  # for the head

    if smooth:
        monkeypatch.setattr("flax.linen.relu", jax.nn.softplus)
        monkeypatch.setattr(torch.nn.ReLU, "forward", lambda _, x: torch.nn.functional.softplus(x))
    else:
        share_close_calls(monkeypatch)
    monkeypatch.setattr("mammojax.models.layers.Dropout.__call__", lambda self, x, mode: x)
    model = {"model__name": name, "model__tap": tap, "model__freeze": "C0"}
    job, shared, state = begin(**model, data__size=96, train__learning_rate=RATE)
    peer = oracles.torch_model(name).double()
    shapes = {key: value.shape for key, value in peer.state_dict().items() if value.ndim}
    tensors = {
        key: torch.from_numpy(value) for key, value in oracles.random_tensors(shapes).items()
    }
    peer.load_state_dict(tensors, strict=False)
    head = torch.nn.Linear(job.model.outline.inputs[-2][0], 2).double()
    peer.fc, peer.classifier, peer.avgpool = head, head, torch.nn.AdaptiveAvgPool2d(1)

    def as_ours(tensors):
        arrays = {key: value.detach().numpy() for key, value in tensors.items()}
        trunk = {key: a for key, a in arrays.items() if not key.startswith(("fc", "classifier"))}
        last = "fc" if "fc.bias" in arrays else "classifier"
        logits = {
            "head/logits/kernel": arrays[f"{last}.weight"].T,
            "head/logits/bias": arrays[f"{last}.bias"],
        }
        converted = convert_tensors(trunk, ARCHITECTURES[name], name, needed=()) | logits
        return {path: value.astype(np.float32) for path, value in converted.items()}

    start = as_ours(peer.state_dict())
    params, batch_stats = ({path: start[path] for path in part} for part in state[:2])
    state = state._replace(params=params, batch_stats=batch_stats)
    step = compile_network(functools.partial(train_step, job.recipe))
    adam = torch.optim.Adam(peer.parameters(), RATE)
    for rois in np.arange(48, dtype=np.int32).reshape(3, 16):
        labels = rois % 2
        batch = Batch(rois, 0 * rois, labels, np.ones(16, "f4"))
        state, (losses, _) = step(shared, state, batch)
        jax.effects_barrier()
        logits = peer(torch.from_numpy(oracles.rgb(job.rois.pixels[rois])).double())
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels).long())
        adam.zero_grad()
        loss.backward()
        adam.step()
        assert losses.mean() == pytest.approx(loss.item(), rel=1e-3)
        if state.step == 1:  # Adam's first moment is now a tenth of the gradient
            moments = (optax.tree.get(part, "mu") for part in state.opt_state)
            ours = flatten_dict(dict(ChainMap(*moments)), sep="/")
            for path, gradient in as_ours({k: p.grad for k, p in peer.named_parameters()}).items():
                assert relative_error(10 * ours[path], gradient) < 1e-3, path

    ends = jax.device_get(state.weights), as_ours(peer.state_dict())
    # Adam steps by a gradient's sign at first, so a tiny gradient's rounding costs a whole step.
    for paths, allowed in ((params, step_tolerance), (batch_stats, 1e-3)):
        if paths:
            moves = [np.concatenate([(end[p] - start[p]).ravel() for p in paths]) for end in ends]
            assert relative_error(*moves) < allowed


def relative_error(ours, reference):
    return np.linalg.norm(ours - reference) / np.linalg.norm(reference)
