import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from scipy import special

import tuq
from tuq import Interval, propagate

INF = np.inf


def assert_range(box, lower, upper, slack=1e-5):
    """The box holds [lower, upper] and little more."""
    found = np.asarray([box.lower, box.upper], float)
    assert np.all(found[0] <= lower) and np.all(upper <= found[1])
    np.testing.assert_allclose(found, np.broadcast_to([lower, upper], found.T.shape).T, rtol=slack, atol=slack)


RANGES = {
    "absolute by where": (lambda x: jnp.where(x < 0, -x, x), -3, 1, 0, 3),
    "cut off by where": (lambda x: jnp.where(x < 1, x, 0), 0, 2, 0, 1),
    "guarded logarithm": (lambda x: jnp.where(x > 1, jnp.log(x), 0), -2, 3, 0, np.log(3)),
    "cond": (lambda x: lax.cond(x < 0, jnp.negative, lambda x: x, x), -3, 1, 0, 3),
    "lookup": (lambda x: jnp.array([0, 9, 1])[x.astype(int)], 0, 2, 0, 9),
    "product with itself": (lambda x: x * x, -1, 2, 0, 4),
    "expression written twice": (lambda x: (x - 1) * (x - 1), -1, 2, 0, 4),
    "root of square": (lambda x: jnp.sqrt(x * x), -1, 2, 0, 2),
    "pole": (lambda x: x**-2, -1, 2, 0.25, INF),
    "cosine": (jnp.cos, -1, 1, np.cos(1), 1),
    "minimum": (lambda x: jnp.minimum(x, 0.5), 0, 1, 0, 0.5),
    "partly outside the domain": (jnp.log, -1, 1, -INF, 0),
    "square of the line": (lambda x: x * x, -INF, INF, 0, INF),
    "sine of the line": (jnp.sin, -INF, INF, -1, 1),
    "parabola": (lambda x: 60 - (x - 5) ** 2, 0, INF, -INF, 60),
    "zero times the line": (lambda x: 0 * x, -INF, INF, 0, 0),
    "difference of half-lines": (lambda x: jnp.exp(x) - x**2, 0, INF, -INF, INF),
    "sigmoid": (nn.sigmoid, -INF, INF, 0, 1),
    "sigmoid by hand": (lambda x: jnp.exp(x) / (1 + jnp.exp(x)), -200, 200, 0, 1),
    "slope of softplus": (jax.grad(nn.softplus), -200, 200, 0, 1),
    "soft sign": (nn.soft_sign, -INF, INF, -1, 1),
    "silu": (nn.silu, -INF, 0, -0.2784645427610738, 0),
}


@pytest.mark.parametrize(("f", "start", "end", "lower", "upper"), RANGES.values(), ids=RANGES)
def test_known_range(f, start, end, lower, upper):
    assert_range(propagate(f)(Interval(start, end)), lower, upper)


ONE_VARIABLE = [nn.softplus, nn.sigmoid, nn.log_sigmoid, nn.elu, nn.selu, nn.celu, nn.leaky_relu, nn.soft_sign, nn.silu]
ONE_VARIABLE += [nn.gelu, lambda x: nn.gelu(x, False), jax.nn.mish, nn.hard_silu, nn.hard_tanh, jax.nn.squareplus]
ONE_VARIABLE += [lambda x: nn.logsumexp(jnp.stack([x, 2 * x]), 0), lambda x: x / jnp.sqrt(1 + x * x)]
ONE_VARIABLE += [lambda x: x - 0.5 * x, lambda x: 2 * x - jnp.sin(x), lambda x: x - jnp.tanh(x) / 2]


def test_activations_and_monotone_functions_come_within_rounding():
    lower, upper = np.array([-30, -3, -2, -0.5, 0, 1, -4.0]), np.array([-20, -2, 3, 0.5, 2, 25, 0.0])
    bounds = propagate(lambda x: [f(x) for f in ONE_VARIABLE])(Interval(lower, upper))
    with jax.enable_x64():
        values = jax.jit(lambda x: jnp.stack([f(x) for f in ONE_VARIABLE]))(np.linspace(lower, upper, 4001))
        values = np.asarray(values)
    for place, (box, value) in enumerate(zip(bounds, values, strict=True)):
        assert box.contains(value).all(), place
        np.testing.assert_allclose([box.lower, box.upper], [value.min(0), value.max(0)], 1e-5, 1e-5, err_msg=str(place))


def test_softmax_is_exact_and_finite():
    assert_range(propagate(jax.nn.softmax)(Interval(-np.ones(3), 1)), 1 / (1 + 2 * np.e**2), 1 / (1 + 2 / np.e**2))
    rng = np.random.default_rng(0)
    lower = (rng.normal(size=(50, 6)) * rng.choice([1, 100, 65504], (50, 1))).astype(np.float32)
    upper = lower + (rng.random((50, 6)) * rng.choice([0, 1, 1e30], (50, 1))).astype(np.float32)
    own, ends = np.eye(6, dtype=bool), (lower.astype(float)[:, None], upper.astype(float)[:, None])
    odds = (special.logsumexp(np.where(own, -INF, b), -1) - a[:, 0] for a, b in (ends, ends[::-1]))
    least, most = (-np.logaddexp(0, against) for against in odds)
    bounds = propagate(lambda x: (jax.nn.softmax(x), jax.nn.log_softmax(x)))(Interval(lower, upper))
    for box, truth in zip(bounds, (np.exp([least, most]), np.array([least, most])), strict=True):
        assert box.contains(truth).all()
        np.testing.assert_allclose([box.lower, box.upper], truth, rtol=1e-4, atol=1e-30 if box is bounds[0] else 1e-6)


@pytest.mark.parametrize(
    ("layer", "bound"),
    [
        (nn.LayerNorm(), 7**0.5),
        (nn.LayerNorm(epsilon=0.0, use_fast_variance=False), 7**0.5),
        (nn.RMSNorm(), 8**0.5),
        (nn.GroupNorm(2), 7**0.5),
    ],
)
def test_normalisation_is_bounded_on_the_whole_space(layer, bound):
    weights = layer.init(jax.random.key(0), jnp.zeros((1, 2, 8)))
    assert_range(propagate(layer.apply)(weights, Interval(np.full((1, 2, 8), -INF), INF)), -bound, bound)


class Attention(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), mask=nn.make_causal_mask(x[..., 0]))
        return x + nn.Dense(4)(nn.gelu(nn.Dense(8)(nn.LayerNorm()(x))))


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.BatchNorm(use_running_average=True)(nn.Conv(3, (3, 3))(x))), (2, 2), (2, 2))
        return nn.Dense(2)(nn.avg_pool(nn.Conv(2, (2, 2), strides=2)(x), (2, 2)).reshape(len(x), -1))


NETWORKS = {
    "mlp": (nn.Sequential([nn.Dense(8), nn.relu, nn.Dense(3), nn.softmax]), (2, 5)),
    "cnn": (Convolutional(), (2, 8, 8, 1)),
    "attention": (Attention(), (2, 3, 4)),
}


@pytest.mark.parametrize(
    ("name", "varied"),
    [("mlp", "inputs"), ("mlp", "weights"), ("cnn", "inputs"), ("cnn", "both"), ("attention", "both")],
)
def test_flax_network_is_enclosed(name, varied):
    (network, shape), rng = NETWORKS[name], np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros(shape)), np.zeros(shape)
    centre = jax.tree.map(lambda leaf: rng.uniform(-0.5, 0.5, leaf.shape).astype(np.float32), shapes)
    if name == "cnn":
        centre[0]["batch_stats"] = jax.tree.map(lambda leaf: leaf + 1, centre[0]["batch_stats"])
    radii = [1e-4 * (varied != "inputs"), 1e-4 * (varied != "weights")]

    def around(make):
        return [
            jax.tree.map(lambda c, r=r: make(c.astype(float), r) if r else c, p)
            for p, r in zip(centre, radii, strict=True)
        ]

    box = propagate(network.apply)(*around(lambda c, r: Interval(c - r, c + r)))
    with jax.enable_x64():
        samples = [around(lambda c, r: c + r * rng.choice([-1, 1], c.shape)) for _ in range(20)]
        forward = jax.jit(network.apply)
        values = np.array([forward(*jax.tree.map(np.float64, sample)) for sample in samples])
    assert box.contains(values).all()
    assert box.width.max() < 0.5


def test_interval_arguments_vary_independently():
    assert_range(propagate(jnp.subtract)(*[Interval(0, 1)] * 2), -1, 1)
    assert_range(propagate(jnp.divide)(Interval(0, 1), Interval(-1, 1)), -INF, INF)


def test_static_arguments_lists_and_keywords():
    box = propagate(lambda x, w, axis, how: getattr(x * w, how)(axis))(Interval([0, 1], [1, 2]), [1.0, 2], 0, how="sum")
    assert_range(box, 2, 5)


def test_bounds_have_finite_gradients():
    def width(ends):
        box = propagate(lambda x: jnp.sqrt(x * x) + nn.softmax(100 * x) + nn.gelu(x) + 1 / (1 + jnp.exp(-99 * x)))(
            Interval(*ends)
        )
        return box.width.sum()

    assert np.isfinite(jax.jit(jax.grad(width))(jnp.array([[-1.0, 0, 0], [2, 0, 1]]))).all()
    slope = jax.grad(lambda end: propagate(lambda x: 3 * x + 0.0)(Interval(end, 1.0)).lower)(0.0)
    np.testing.assert_allclose(slope, 3)


def test_a_bad_row_under_jit_is_nan():
    box = jax.jit(lambda *ends: propagate(lambda x: nn.softmax(nn.relu(x @ jnp.eye(2))))(Interval(*ends)))(
        jnp.array([[0.0, 0], [2, 0]]), jnp.ones((2, 2))
    )
    assert np.isfinite(box.lower[0]).all() and np.isnan(box.lower[1]).all() and np.isnan(box.upper[1]).all()


def test_eager_calls_compile_once():
    f = chex.assert_max_traces(lambda x: x + 1, n=2)  # Once in 32 bits, and once in 64 for its constants.
    assert [float(propagate(f)(Interval(0, end)).upper.round()) for end in (1, 2)] == [2, 3]


def test_a_loop_that_may_never_end_gives_the_whole_line():
    assert_range(propagate(lambda x: lax.while_loop(lambda x: x < 1, lambda x: 2 * x, x))(Interval(0, 1)), -INF, INF)


def test_unsupported_primitive_is_named_and_can_be_registered():
    double = Primitive("double_for_test")
    double.def_abstract_eval(lambda x: x)
    with pytest.raises(NotImplementedError, match="double_for_test"):
        propagate(double.bind)(Interval(1, 2))
    tuq.register_rule(double, lambda x: x.lower)
    with pytest.raises(ValueError, match="must return Intervals"):
        propagate(double.bind)(Interval(1, 2))
    tuq.register_rule(double, lambda x: 2 * x)
    assert_range(propagate(double.bind)(Interval(1, 2)), 2, 4)


def test_a_bad_element_of_a_large_box_makes_its_maximum_nan():
    lower = np.zeros((500, 200), "f")
    lower[7, 3] = 5
    found = jax.jit(lambda lower: propagate(lambda x: x.max(-1))(Interval(lower, 1.0)))(lower)
    assert np.flatnonzero(np.isnan(found.lower) & np.isnan(found.upper)).tolist() == [7]
