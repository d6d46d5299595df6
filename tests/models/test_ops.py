"""The rewrites against `lax`, in values and gradients."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from mammojax.models.ops.backend import compile_network, plain_operations
from mammojax.models.ops.convolution import convolve, mix_channels
from mammojax.models.ops.pooling import CEIL, average_pool, max_pool
from mammojax.models.ops.response_norm import local_response_norm
from mammojax.models.ops.winograd import best_tile, winograd_convolve


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_rewrite_equals_plain(function, *arguments):
    def value_and_gradients(*arguments):
        with jax.default_matmul_precision("highest"):
            value, pull_back = jax.vjp(function, *arguments)
            return value, *pull_back(jnp.asarray(normal(*value.shape)))

    fast = compile_network(value_and_gradients)(*arguments)
    with plain_operations(True):
        plain = compile_network(value_and_gradients)(*arguments)
    for ours, reference in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, reference, atol=1e-4 * abs(reference).max())


@pytest.mark.parametrize(
    ("height", "width", "channels", "size", "stride", "padding", "groups"),
    [
        (8, 8, 6, 3, 1, 1, 1),
        (13, 7, 6, 3, 1, 1, 1),
        (9, 14, 4, 5, 1, 2, 2),
        (29, 30, 2, 3, 1, 1, 1),
        (2, 2, 6, 5, 1, 2, 1),
        (1, 1, 6, 3, 1, 1, 1),
        (7, 8, 6, 1, 1, 0, 1),
        (7, 8, 12, 1, 2, 0, 1),
        (9, 8, 6, 3, 2, 1, 1),
        (15, 16, 2, 3, 2, 1, 1),
        (17, 16, 1, 7, 2, 3, 1),
        (27, 30, 1, 11, 4, 0, 1),
    ],
)
def test_convolution(height, width, channels, size, stride, padding, groups):
    x, kernel = normal(height, width, 8, channels), normal(size, size, channels // groups, 10)
    assert_rewrite_equals_plain(lambda x, k: convolve(x, k, stride, padding), x, kernel)


@pytest.mark.parametrize(
    ("size", "stride", "tile"), [(3, 1, 2), (3, 1, 5), (3, 1, 6), (5, 1, 3), (3, 2, 3), (3, 2, 6)]
)
def test_winograd_with_any_tile(size, stride, tile):
    x, kernel = normal(7, 5, 2, 3), normal(size, size, 3, 4)
    ours = compile_network(lambda x, k: winograd_convolve(x, k, stride, tile))(x, kernel)
    windows = sliding_window_view(np.pad(x, [(size // 2,)] * 2 + [(0,)] * 2), (size, size), (0, 1))
    expected = np.einsum("hwncij,ijck->hwnk", windows[::stride, ::stride], kernel)
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_tiles_fit_the_map_unless_the_batch_is_too_small_to_pay_for_them():
    assert [best_tile(side, side, 32, 3, 1) for side in (1, 3, 5, 10, 12, 32)] == [0, 3, 5, 5, 6, 4]
    assert best_tile(3, 3, 1, 3, 1) == 0


def test_a_dense_layer_that_is_far_larger_than_its_batch():
    assert_rewrite_equals_plain(mix_channels, normal(2, 40), normal(40, 30))


@pytest.mark.parametrize(
    ("height", "width", "size", "stride", "padding"),
    [(6, 5, 3, 1, 1), (2, 3, 7, 1, 3), (9, 8, 5, 2, 2), (9, 10, 3, 2, 0)],
)
def test_depthwise_convolution(height, width, size, stride, padding):
    x, kernel = normal(height, width, 3, 6), normal(size, size, 1, 6)
    assert_rewrite_equals_plain(lambda x, k: convolve(x, k, stride, padding), x, kernel)


@pytest.mark.parametrize("window", [(3, 1, (1, 1)), (3, 2, CEIL), (3, 2, (1, 1)), (2, 2, (0, 0))])
def test_max_pool(window):
    assert_rewrite_equals_plain(lambda x: max_pool(x, *window), normal(9, 8, 2, 3))


def test_max_pool_gives_a_tie_its_gradient_once():
    gradient = jax.grad(lambda x: max_pool(x, 3, 1, (1, 1)).sum())(jnp.ones((5, 5, 1, 1)))
    assert gradient.sum() == 25


def test_average_pool_counts_padding_but_not_the_overhang():
    ones = jnp.ones((7, 7, 1, 1))
    np.testing.assert_allclose(average_pool(ones, 5, 3)[..., 0, 0], np.ones((2, 2)), rtol=1e-3)
    np.testing.assert_allclose(average_pool(ones, 3, 1, 1)[0, :2, 0, 0], [4 / 9, 6 / 9], rtol=1e-3)


def test_local_response_norm_follows_its_formula_in_values_and_gradients():
    def formula(x):
        return x / (1 + 2e-5 * jnp.convolve(x**2, jnp.ones(5), "same")) ** 0.75

    x = 100 * normal(9)
    with jax.default_matmul_precision("highest"):
        for plain, transform in itertools.product((False, True), (jax.jit, jax.jacrev)):
            with plain_operations(plain):
                ours = transform(local_response_norm)(x)
            np.testing.assert_allclose(ours, transform(formula)(x), rtol=1e-4, atol=1e-6)
