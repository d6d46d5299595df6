"""The layers that the shipped networks are made of. Maps are height, width, batch, channel.

Weights are `params` and running statistics `batch_stats`, as in Flax's own layers. Their values are
converted or drawn in `weights/`, so the initialisers here only give shapes.
"""

import math
from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mammojax.models.mode import Mode, path_of
from mammojax.models.ops.backend import stored
from mammojax.models.ops.convolution import convolve, mix_channels

EPSILON = 1e-5
MOMENTUM = 0.9  # of the running statistics, as in PyTorch
MID_GREY = 127.5  # subtracted from the input, which keeps the first layer's sums small


@dataclass(frozen=True)
class Colour:
    """The input that pretrained weights expect: (grey value - mean) / deviation per channel."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


BGR = Colour((104.0, 117.0, 123.0), (1.0, 1.0, 1.0))
RGB = Colour((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
PLUS_MINUS_ONE = Colour((127.5,) * 3, (127.5,) * 3)


class Layer(nn.Module):
    def weight(self, name: str, *shape: int) -> Array:
        value: Array | None = self.get_variable("params", name)
        if value is not None and value.shape == shape:  # `param` would trace the initialiser
            return value
        return self.param(name, nn.initializers.zeros, shape)


class Unit(Layer, kw_only=True):
    """What follows a linear map: a bias or batch normalisation, then ReLU."""

    relu: bool = True
    norm: float | None = None  # batch normalisation's epsilon, where the source network has it

    def finish(self, y: Array, mode: Mode) -> Array:
        dtype, y = y.dtype, y.astype(jnp.float32)
        if self.norm is None:
            # The batch's mean cancels a bias, and Adam would blow its rounding noise up to steps.
            bias = self.weight("bias", y.shape[-1])
            y += lax.stop_gradient(bias) if path_of(self) in mode.on_batch else bias
        if self.norm is not None or path_of(self) in mode.added_norms:
            y = self._normalise(y, mode)
        return (nn.relu(y) if self.relu else y).astype(dtype)

    def _normalise(self, y: Array, mode: Mode) -> Array:
        features = y.shape[-1]
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, features)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, features)
        mean, variance = running_mean.value, running_variance.value
        if mode.calibrate and self.norm is None:
            running_mean.value, _, running_variance.value = _moments(y, mode.rows)
            return y
        if path_of(self) in mode.on_batch:
            mean, variance, unbiased = _moments(y, mode.rows)
            running_mean.value = MOMENTUM * running_mean.value + (1 - MOMENTUM) * mean
            running_variance.value = MOMENTUM * running_variance.value + (1 - MOMENTUM) * unbiased
        gain = self.weight("scale", features) * lax.rsqrt(variance + (self.norm or EPSILON))
        # (y - mean) * gain, with the mean's gradient kept out of the large array.
        centre = lax.stop_gradient(mean)
        return (y - centre) * gain + (self.weight("offset", features) + (centre - mean) * gain)


def _moments(y: Array, rows: Array | None) -> tuple[Array, Array, Array]:
    """Each channel's mean, variance and unbiased variance, over the rows that are ROIs."""
    assert rows is not None
    count = jnp.maximum(rows.sum() * math.prod(y.shape[:-2]), 1)

    def average(z: Array) -> Array:
        return (z.sum(axis=range(z.ndim - 2)) * rows[:, None]).sum(axis=0) / count

    mean = average(y)
    variance = average(jnp.square(y - lax.stop_gradient(mean)))  # its slope in the mean is 0
    return mean, variance, variance * count / jnp.maximum(count - 1, 1)


class Conv(Unit):
    features: int
    size: int = 1
    stride: int = 1
    # On each side. None keeps the map's size at stride 1, and `same` is TensorFlow's uneven way.
    padding: int | Literal["same"] | None = None
    groups: int = 1
    colour: Colour | None = None  # marks the first layer, which reads grey as three channels

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        channels = len(self.colour.mean) if self.colour else x.shape[-1] // self.groups
        kernel = self.weight("kernel", self.size, self.size, channels, self.features)
        padding = self.size // 2 if self.padding is None else self.padding

        def apply(image: Array, filters: Array) -> Array:
            if padding != "same":
                return convolve(image, filters.astype(x.dtype), self.stride, padding)
            window, strides = (self.size,) * 2, (self.stride,) * 2
            edges = lax.padtype_to_pads(image.shape[:2], window, strides, "SAME")
            padded = jnp.pad(image, [*edges, (0, 0), (0, 0)])
            return convolve(padded, filters.astype(x.dtype), self.stride, 0)

        if self.colour is None:
            return self.finish(apply(x, kernel), mode)
        # Three equal channels fold into one, at a third of the work. Their means become a map
        # that is the same for every image, and not constant, since padding is zero.
        gain = 1 / np.array(self.colour.deviation, np.float32)[:, None]
        shift = (MID_GREY - np.array(self.colour.mean, np.float32)[:, None]) * gain
        grey = apply(x, (kernel * gain).sum(axis=2, keepdims=True))
        means = apply(jnp.ones_like(x[:, :, :1]), (kernel * shift).sum(axis=2, keepdims=True))
        return self.finish(grey + means, mode)


class Dense(Unit):
    features: int

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        kernel = self.weight("kernel", x.shape[-1], self.features)
        return self.finish(mix_channels(x, kernel.astype(x.dtype)), mode)


class LayerNorm(Layer):
    """Over the channels of each position."""

    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y, width = x.astype(jnp.float32), x.shape[-1]
        y -= y.mean(axis=-1, keepdims=True)
        y *= lax.rsqrt(jnp.square(y).mean(axis=-1, keepdims=True) + self.epsilon)
        return (y * self.weight("scale", width) + self.weight("offset", width)).astype(x.dtype)


def gelu(x: Array) -> Array:
    """The exact one. JAX's goes through the slower erfc."""
    return stored(x * (1 + lax.erf(x * 0.5**0.5)) / 2)


class Dropout(nn.Module):
    rate: float

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        if not self.rate or not mode.train:
            return x
        keep = _hashed_counter(self.make_rng("dropout"), x.shape) >= np.uint32(self.rate * 2**32)
        return jnp.where(keep, x * (1 / (1 - self.rate)), 0)


def _hashed_counter(key: Array, shape: tuple[int, ...]) -> Array:
    """Uniform 32-bit integers from MurmurHash3's finaliser, one key word before each round.

    On a CPU, `jax.random` would spend longer on a head's masks than its training takes.
    """
    first, second = jax.random.key_data(key)
    bits = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) + first
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B) + second
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def flatten(x: Array) -> Array:
    """A map as [batch, features], channel by channel as Caffe and PyTorch order it."""
    return x if x.ndim == 2 else x.transpose(2, 3, 0, 1).reshape(x.shape[2], -1)


class Classifier(nn.Module):
    """Dense layers with ReLU, each followed by dropout, then the logits."""

    classes: int
    hidden: tuple[int, ...] = ()
    dropout: float = 0.0  # before the logits, and between hidden layers

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        x = flatten(x)
        for index, features in enumerate(self.hidden):
            x = Dropout(self.dropout if index else 0.0)(x, mode)
            x = Dense(features, name=f"hidden{index + 1}")(x, mode)
        x = Dropout(self.dropout)(x, mode)
        return Dense(self.classes, relu=False, name="logits")(x, mode)
