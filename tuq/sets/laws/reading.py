"""NumPyro's distributions as laws. Only their parameters are read: their own CDFs cancel in the tails.

A parameter stays as the user gave it, on the host if it is there, until the whole law has been read.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import transforms
from scipy import special

from tuq.core.checks import is_traced
from tuq.intervals.entry import WHOLE, as_given
from tuq.intervals.rules.incomplete import boundless
from tuq.sets.laws import tables
from tuq.sets.laws.derived import AFFINE, LINE, POSITIVE, UNIT, Folded, Map, Mapped, Mixture, Truncated
from tuq.sets.laws.foreign import Foreign, ends, foreign_map
from tuq.sets.laws.law import Complement, Parameter, Positive, Real, Weight
from tuq.sets.laws.special import Beta, Gamma, Student, Successes
from tuq.sets.laws.standard import Floored, Half, Point, PowerLaw, Symmetric, Uniform


class Read(NamedTuple):
    """A law or a part of one, all of whose arrays start with the axes ``batch``."""

    part: Any
    batch: tuple[int, ...] = ()

    def over(self, batch: tuple[int, ...]) -> "Read":
        """The same, broadcast to a larger batch."""

        def spread(leaf: Any) -> Any:
            return _numpy(leaf).broadcast_to(leaf, batch + leaf.shape[len(self.batch) :])

        return self if batch == self.batch else Read(jax.tree.map(spread, self.part), batch)


def read(distribution: Any) -> Read:
    """The law of a NumPyro distribution of one number. Both ends of each parameter are its value, not yet rounded."""
    if not isinstance(distribution, dist.Distribution) or distribution.event_shape:
        raise ValueError(f"must be a NumPyro distribution of one number, but is {distribution!r}")
    for kind in type(distribution).__mro__:
        is_numpyros = kind.__module__.startswith("numpyro.")
        if is_numpyros and kind.__name__ in _READERS:
            return _READERS[kind.__name__](distribution)
        if not is_numpyros and "cdf" in vars(kind):
            break
    return _foreign(distribution)


def _numpy(*values: Any) -> Any:
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def _raw(value: Any) -> Any:
    """An array of the widest floats at hand, or of integers that those would round."""
    value = as_given(value)
    if isinstance(value, jax.Array):
        return value.astype(float) if jnp.issubdtype(value.dtype, jnp.floating) else value
    return value if value.dtype.kind in "iuO" and (abs(value) >= WHOLE).any() else value.astype(float)


def _as(kind: type[Parameter], value: Any, own_axes: int = 0) -> Read:
    value = _raw(value)
    return Read(kind(value, value), value.shape[: value.ndim - own_axes])


def _joined(make: Callable[..., Any], *parts: Read) -> Read:
    batch = np.broadcast_shapes(*(part.batch for part in parts))
    return Read(make(*(part.over(batch).part for part in parts)), batch)


def _mapped(base: Read, function: Map, *parameters: Read, direction: int = 1) -> Read:
    return _joined(lambda base, *own: Mapped(base, own, function, direction), base, *parameters)


def _placed(base: Read, loc: Any, scale: Any) -> Read:
    return _mapped(base, AFFINE, _as(Positive, scale), _as(Real, loc))


def _of_exponential(function: Map, *parameters: Any, direction: int = 1) -> Read:
    return _mapped(_EXPONENTIAL, function, *(_as(Positive, value) for value in parameters), direction=direction)


def _sigmoid(logits: Any) -> Any:
    return jax.nn.sigmoid(1.0 * logits) if isinstance(logits, jax.Array) else special.expit(logits)


def _odds(d: Any, name: str = "probs", logits: str = "logits") -> tuple[Any, Any]:
    """A probability and its complement, from whichever form the distribution was given."""
    if type(d).__name__.endswith("Logits") and logits in vars(d):
        return _sigmoid(_raw(vars(d)[logits])), _sigmoid(-_raw(vars(d)[logits]))
    return (p := _raw(getattr(d, name))), 1 - p


def _successes(count: Any, yes: Any, no: Any, is_binomial: bool = False) -> Read:
    parts = _as(Weight, count), _as(Weight, yes), _as(Complement, no)
    return _joined(functools.partial(Successes, is_binomial=is_binomial), *parts)


def _poisson(d: Any) -> Read:
    large = boundless(jax.dtypes.canonicalize_dtype(float))
    return _successes(large, d.rate, large)


def _gamma_poisson(d: Any) -> Read:
    if "total_count" in vars(d):
        return _successes(d.total_count, *_odds(d))
    parts = _as(Positive, d.concentration), _as(Weight, 1.0), _as(Positive, d.rate)
    return _joined(functools.partial(Successes, is_binomial=False), *parts)


def _weights(d: Any) -> Any:
    """Numbers in proportion to the probabilities of a categorical distribution."""
    if isinstance(d, dist.OrderedLogistic) and vars(d).get("cutpoints") is not None:
        cuts, predictor = _raw(d.cutpoints), _raw(d.predictor)[..., None]
        xp = _numpy(cuts, predictor)
        cuts = xp.pad(1.0 * cuts, [(0, 0)] * (cuts.ndim - 1) + [(1, 1)], constant_values=(-np.inf, np.inf))
        start, stop = cuts[..., :-1], cuts[..., 1:]
        weights = _sigmoid(stop - predictor) * _sigmoid(predictor - start) * -xp.expm1(start - stop)
        return weights.reshape(jnp.shape(d.probs))
    if isinstance(d, dist.CategoricalLogits):
        return _numpy(logits := _raw(d.logits)).exp(logits - logits.max(-1, keepdims=True))
    return _raw(d.probs)


def _pair(first: Any, second: Any) -> Any:
    return _numpy(first, second).stack([first, second], -1)


def _mixture(weights: Any, components: list[Read]) -> Read:
    """A mixture of unlike components, each in a group of its own."""
    batch = np.broadcast_shapes(weights.shape[:-1], *(component.batch for component in components))
    shares = [_as(Weight, weights[..., i : i + 1], 1).over(batch).part for i in range(len(components))]
    groups = [jax.tree.map(lambda x: _numpy(x).expand_dims(x, len(batch)), one.over(batch).part) for one in components]
    return Read(Mixture(tuple(shares), tuple(groups)), batch)


def _same_family(d: Any) -> Read:
    weights, components = _as(Weight, _weights(d.mixing_distribution)), read(d.component_distribution)
    found = _joined(lambda weights, group: Mixture((weights,), (group,)), weights, components)
    return Read(found.part, found.batch[:-1])


def _gated(d: Any, rest: Read) -> Read:
    return _mixture(_pair(*_odds(d, "gate", "gate_logits")), [_joined(Point, _as(Real, 0.0)), rest])


def _hurdle(d: Any) -> Read:
    base = read(d.base_dist)
    if not d.base_dist.support.is_discrete:
        return _gated(d, base)
    if is_traced(least := ends(d.base_dist.support)[0]) or np.any(np.asarray(least) < 0):
        raise ValueError("needs a cdf, but a hurdle distribution has one only if its counts cannot be negative")
    limits = _as(Parameter, 1.0), _as(Parameter, np.inf)
    return _gated(d, _joined(lambda base, *own: Truncated(base, (), *own), base, *limits))


def _truncated(d: Any) -> Read:
    limits = _as(Parameter, vars(d).get("low", -np.inf)), _as(Parameter, vars(d).get("high", np.inf))

    def truncate(law: Any, low: Parameter, high: Parameter) -> Truncated:
        is_placed = isinstance(law, Mapped) and law.map is AFFINE and law.direction == 1
        return Truncated(law.base, law.parameters, low, high) if is_placed else Truncated(law, (), low, high)

    return _joined(truncate, read(d.base_dist), *limits)


def _beta_binomial(d: Any) -> Read:
    if is_traced(d.total_count):
        raise ValueError("needs a cdf, which a BetaBinomial has only if its total_count is known, and not traced")
    parts = _as(Positive, d.concentration1), _as(Positive, d.concentration0), _as(Weight, d.total_count)
    return _joined(functools.partial(tables.BetaBinomial, most=int(np.max(d.total_count))), *parts)


def _asymmetric_laplace(loc: Any, left: Any, right: Any) -> Read:
    """Exponentials with these scales on either side, which meet at one density."""
    sides = [_mapped(_EXPONENTIAL, AFFINE, _as(Real, -left), _as(Real, 0.0), direction=-1)]
    sides.append(_placed(_EXPONENTIAL, 0.0, right))
    return _placed(_mixture(_pair(left, right), sides), loc, 1.0)


def _transformed(base: Read, transform: Any, inverted: bool = False) -> Read:
    kind = type(transform)
    if kind is transforms.IdentityTransform:
        return base
    if kind is transforms.ComposeTransform:
        for part in transform.parts[:: -1 if inverted else 1]:
            base = _transformed(base, part, inverted)
        return base
    if kind is transforms.AbsTransform:
        return _joined(Folded, base)
    if kind not in _TRANSFORMS and type(transform.inv) in (*_TRANSFORMS, transforms.ComposeTransform):
        return _transformed(base, transform.inv, not inverted)
    if kind in _TRANSFORMS:
        function, names = _TRANSFORMS[kind]
        values = [getattr(transform, name) for name in names]
    else:
        leaves, structure = jax.tree.flatten(transform)
        limits = zip(ends(transform.codomain), LINE, strict=True)
        image = [float(limit) if isinstance(limit, int | float) else far for limit, far in limits]
        function, values = foreign_map(structure, tuple(image)), [transform.sign, *leaves]
    signs = {1} if not values else {0} if is_traced(values[0]) else set(np.sign(_raw(np.asarray(values[0]))).flat)
    parameters = [_as(Real if function.is_own else Parameter, value) for value in values]
    direction = int(signs.pop()) if signs in ({1}, {-1}) else 0
    return _mapped(base, function.inverted() if inverted else function, *parameters, direction=direction)


def _foreign(d: Any) -> Read:
    try:
        batch = jax.eval_shape(lambda: d.cdf(jnp.zeros(()))).shape
    except NotImplementedError:
        raise ValueError(f"needs a cdf, but {type(d).__name__} has none") from None
    leaves, structure = jax.tree.flatten(d)
    parts = [_as(Parameter, leaf, max(np.ndim(leaf) - len(batch), 0)) for leaf in (*ends(d.support), *leaves)]
    return _joined(lambda low, high, *own: Foreign(own, low, high, structure, d.support.is_discrete), *parts)


def _symmetric(shape: str) -> Callable[[Any], Read]:
    return lambda d: _placed(Read(Symmetric(shape)), d.loc, d.scale)


def _chain(d: Any) -> Read:
    return _transformed(read(d.base_dist), transforms.ComposeTransform(d.transforms))


def _underlying(d: Any) -> Read:
    """For distributions that draw just as their base does. Inside vmap a batch shape is out of date."""
    base = read(d.base_dist)
    return base.over(np.broadcast_shapes(base.batch, d.batch_shape)) if len(d.batch_shape) >= len(base.batch) else base


_EXPONENTIAL = Read(Half("laplace"))
_TRANSFORMS: dict[type, tuple[Map, tuple[str, ...]]] = {
    transforms.AffineTransform: (AFFINE, ("scale", "loc")),
    transforms.ExpTransform: (Map(jnp.exp, jnp.log, POSITIVE), ()),
    transforms.PowerTransform: (Map(jnp.power, lambda y, power: y ** (1 / power), POSITIVE, POSITIVE), ("exponent",)),
    transforms.SigmoidTransform: (Map(jax.nn.sigmoid, lambda y: jnp.log(y) - jnp.log1p(-y), UNIT), ()),
    transforms.SoftplusTransform: (Map(jax.nn.softplus, lambda y: y + jnp.log(-jnp.expm1(-y)), POSITIVE), ()),
}
# Each distribution as a function of a standard one, and the inverse of that.
_DAGUM = Map(
    lambda e, p, a, b: b * jnp.expm1(e / p) ** (-1 / a), lambda x, p, a, b: p * jnp.log1p((b / x) ** a), POSITIVE
)
_GOMPERTZ = Map(lambda e, c, rate: jnp.log1p(e / c) / rate, lambda x, c, rate: c * jnp.expm1(rate * x), POSITIVE)
_GUMBEL = Map(lambda e, scale, loc: loc - scale * jnp.log(e), lambda x, scale, loc: jnp.exp((loc - x) / scale))
_KUMARASWAMY = Map(lambda e, a, b: (-jnp.expm1(-e / b)) ** (1 / a), lambda x, a, b: -b * jnp.log1p(-(x**a)), UNIT)
_LEVY = Map(lambda z: z**-2, jax.lax.rsqrt, POSITIVE)
_PARETO = Map(lambda e, least, a: least * jnp.exp(e / a), lambda x, least, a: a * jnp.log(x / least), POSITIVE)
_WEIBULL = Map(lambda e, scale, k: scale * e ** (1 / k), lambda x, scale, k: (x / scale) ** k, POSITIVE)

_READERS: dict[str, Callable[[Any], Read]] = {
    "AsymmetricLaplace": lambda d: _asymmetric_laplace(
        d.loc, _raw(d.scale) * _raw(d.asymmetry), _raw(d.scale) / _raw(d.asymmetry)
    ),
    "AsymmetricLaplaceQuantile": lambda d: _asymmetric_laplace(
        d.loc, _raw(d.scale) / (1 - _raw(d.quantile)), _raw(d.scale) / _raw(d.quantile)
    ),
    "Beta": lambda d: _joined(Beta, _as(Positive, d.concentration1), _as(Positive, d.concentration0)),
    "BetaBinomial": _beta_binomial,
    "BetaNegativeBinomial": lambda d: _joined(
        tables.BetaNegativeBinomial, *(_as(Positive, x) for x in (d.concentration1, d.concentration0, d.n))
    ),
    "Cauchy": _symmetric("cauchy"),
    "Dagum": lambda d: _of_exponential(_DAGUM, d.concentration, d.sharpness, d.scale, direction=-1),
    "Delta": lambda d: _joined(Point, _as(Real, d.v)),
    "DiscreteUniform": lambda d: _joined(
        lambda *own: Floored(Uniform(*own)), _as(Real, d.low), _as(Real, _raw(d.high) + 1)
    ),
    "DoublyTruncatedPowerLaw": lambda d: _joined(PowerLaw, _as(Real, d.alpha), _as(Real, d.low), _as(Positive, d.high)),
    "Exponential": lambda d: _placed(_EXPONENTIAL, 0.0, 1 / _raw(d.rate)),
    "Gamma": lambda d: _placed(_joined(Gamma, _as(Positive, d.concentration)), 0.0, 1 / _raw(d.rate)),
    "GammaPoisson": _gamma_poisson,
    "Gompertz": lambda d: _of_exponential(_GOMPERTZ, d.concentration, d.rate),
    "Gumbel": lambda d: _mapped(_EXPONENTIAL, _GUMBEL, _as(Positive, d.scale), _as(Real, d.loc), direction=-1),
    "HalfCauchy": lambda d: _placed(Read(Half("cauchy")), 0.0, d.scale),
    "HalfNormal": lambda d: _placed(Read(Half("normal")), 0.0, d.scale),
    "HurdleProbs": _hurdle,
    "Kumaraswamy": lambda d: _of_exponential(_KUMARASWAMY, d.concentration1, d.concentration0),
    "Laplace": _symmetric("laplace"),
    "Levy": lambda d: _placed(_mapped(Read(Half("normal")), _LEVY, direction=-1), d.loc, d.scale),
    "Logistic": _symmetric("logistic"),
    "LogUniform": lambda d: _joined(PowerLaw, _as(Real, -1.0), _as(Real, d.low), _as(Positive, d.high)),
    "LowerTruncatedPowerLaw": lambda d: _of_exponential(_PARETO, d.low, -1 - _raw(d.alpha)),
    "MixtureGeneral": lambda d: _mixture(_weights(d.mixing_distribution), list(map(read, d.component_distributions))),
    "MixtureSameFamily": _same_family,
    "Normal": _symmetric("normal"),
    "Pareto": lambda d: _of_exponential(_PARETO, d.scale, d.alpha),
    "Poisson": _poisson,
    "SoftLaplace": _symmetric("secant"),
    "StudentT": lambda d: _placed(_joined(Student, _as(Positive, d.df)), d.loc, d.scale),
    "TransformedDistribution": _chain,
    "Uniform": lambda d: _joined(Uniform, _as(Real, d.low), _as(Real, d.high)),
    "VonMises": lambda d: _joined(tables.VonMises, _as(Real, d.loc), _as(Positive, d.concentration)),
    "Weibull": lambda d: _of_exponential(_WEIBULL, d.scale, d.concentration),
    "ZeroInflatedProbs": lambda d: _gated(d, read(d.base_dist)),
}
for _form in ("Probs", "Logits"):
    _READERS[f"Bernoulli{_form}"] = lambda d: _joined(tables.Categories, _as(Weight, _pair(*_odds(d)[::-1]), 1))
    _READERS[f"Binomial{_form}"] = lambda d: _successes(d.total_count, *_odds(d), is_binomial=True)
    _READERS[f"Categorical{_form}"] = lambda d: _joined(tables.Categories, _as(Weight, _weights(d), 1))
    _READERS[f"Geometric{_form}"] = lambda d: _successes(1.0, *_odds(d)[::-1])
for _ends in ("Left", "Right", "TwoSided"):
    _READERS[f"{_ends}TruncatedDistribution"] = _READERS[f"{_ends}TruncatedGamma"] = _truncated
for _name in ("Expanded", "Masked", "LeftCensored", "RightCensored"):
    _READERS[f"{_name}Distribution"] = _underlying
_READERS["Independent"] = _underlying
