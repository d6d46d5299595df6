"""Added batch normalisation: started as the identity, and folded away again."""

from collections.abc import Sequence

import numpy as np

from mammojax.models.layers import EPSILON
from mammojax.models.stages import Weights

NORM_WEIGHTS = ("scale", "offset", "mean", "variance")


def identity_norms(layers: Sequence[str], moments: Weights, counts: np.ndarray) -> Weights:
    """Weights with which each layer's normalisation changes nothing in inference mode.

    `moments` has each batch's mean and variance as [replica, step, channel], and `counts` its
    number of ROIs as [replica, step].
    """
    shares = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[..., None]
    weights: Weights = {}
    for layer in layers:
        means, variances = moments[f"{layer}/mean"], moments[f"{layer}/variance"]
        mean = (shares * means).sum(axis=1)
        variance = (shares * (variances + np.square(means - mean[:, None]))).sum(axis=1)
        values = {"mean": mean, "offset": mean, "variance": variance}
        values["scale"] = np.sqrt(variance + EPSILON)
        weights |= {f"{layer}/{name}": value.astype(np.float32) for name, value in values.items()}
    return weights


def fold_norms(weights: Weights, layers: Sequence[str]) -> Weights:
    """The same function in inference mode, with each layer's normalisation in its kernel."""
    folded = dict(weights)
    for layer in layers:
        scale, offset, mean, variance = (folded.pop(f"{layer}/{name}") for name in NORM_WEIGHTS)
        gain = scale / np.sqrt(variance + EPSILON)
        folded[f"{layer}/kernel"] = weights[f"{layer}/kernel"] * gain
        folded[f"{layer}/bias"] = (weights[f"{layer}/bias"] - mean) * gain + offset
    return folded
