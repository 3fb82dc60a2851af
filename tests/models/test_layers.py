import flax.linen as nn
import jax
import numpy as np
import pytest

from tuq.models.layers import Dense, parabolic_sine, quick_convolutions

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel_size": (3, 2), "strides": (2, 1)},
        {"kernel_size": (3, 3), "padding": "VALID", "kernel_dilation": 2},
        {"kernel_size": (4,), "padding": "CAUSAL"},
        {"kernel_size": (3, 3), "padding": [(2, 0), (1, 3)], "strides": 3},
    ],
)
def test_a_convolution_as_a_product_gives_the_same_result(settings):
    x = np.random.default_rng(0).normal(size=(2, 7, 8, 3)).astype("float32")
    expected, variables = nn.Conv(5, **settings).init_with_output(KEY, x)
    with quick_convolutions():
        traced = jax.jit(nn.Conv(5, **settings).apply).trace(variables, x)
    assert ("conv_general_dilated" in str(traced.jaxpr)) == (jax.default_backend() != "cpu")
    np.testing.assert_allclose(traced.lower().compile()(variables, x), expected, atol=1e-5)


def test_a_dense_layers_derivatives_are_those_of_its_formula():
    x = jax.random.normal(KEY, (3, 4))
    variables = Dense(2).init(KEY, x)

    def formula(variables, x):
        return variables["params"]["matrix"] @ x + variables["params"]["bias"][:, None]

    for jacobian in (jax.jacfwd, jax.jacrev):
        found, expected = (jax.jit(jacobian(layer, (0, 1)))(variables, x) for layer in (Dense(2).apply, formula))
        jax.tree.map(np.testing.assert_allclose, found, expected)


def test_a_wave_is_close_to_a_sine():
    angles = np.linspace(-20, 20, 1001)
    np.testing.assert_allclose(parabolic_sine(angles), np.sin(angles), atol=0.06)
