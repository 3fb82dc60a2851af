"""Imprecise predictions: sets of distributions, intervals around a precise one, and the contamination of the two."""

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tuq.core.pytrees import pytree, static, unchecked
from tuq.intervals.interval import Interval, between
from tuq.intervals.softmax import softmax
from tuq.measures.arguments import as_model_prediction
from tuq.measures.decomposition import decompose
from tuq.measures.mixtures import CategoricalMixture, NormalMixture, of_class
from tuq.measures.protocols import Bounded, Credal, Decomposable, Decomposition, Imprecise, Prediction, provides
from tuq.sets.credal import CredalSet
from tuq.sets.random_set import RandomSet

if TYPE_CHECKING:
    from tuq.sets.pbox import PBox


@pytree
class SetPrediction:
    distributions: Any

    @property
    def mean(self) -> Float[Array, "*batch classes"]:
        """The class probabilities at the centre of the set."""
        return self.distributions.centre

    def log_prob(self, y: Any) -> Float[Array, "*batch"]:
        """The log of ``mean`` at each row's class ``y``. A probability that underflowed counts as the least float."""
        mean = self.mean
        return of_class(jnp.log(jnp.maximum(mean, jnp.finfo(mean.dtype).tiny)), y)

    def decompose(self) -> Decomposition:
        """AU is the lower entropy H_*, and EU is H* − H_*."""
        return decompose(self.distributions)


@pytree
class CredalPrediction(SetPrediction):
    """An interval of probability for each class. Its centre is lower + a·(upper − lower), summing to 1."""

    @property
    def credal_set(self) -> CredalSet:
        """The distributions inside the intervals."""
        return self.distributions


@pytree
class RandomSetPrediction(SetPrediction):
    """Masses on sets of classes. Its centre is the pignistic distribution."""

    @property
    def random_set(self) -> RandomSet:
        """The focal sets and their masses."""
        return self.distributions

    @property
    def credal_set(self) -> CredalSet:
        """Each class's belief and plausibility. These intervals hold more than the random set that is decomposed."""
        return self.random_set.reachable()


@pytree
class Band:
    """A precise prediction whose location is known only to within ``half_width``, or ``deviations`` of its error."""

    centre: Any
    half_width: Array
    deviations: float = static(default=1.645, kw_only=True)

    @property
    def mean(self) -> Array:
        """The mean at the centre of the set."""
        return self.centre.mean

    def log_prob(self, y: Any) -> Array:
        """The log-probability of ``y`` at the centre of the set."""
        return self.centre.log_prob(y)


@pytree
class IntervalNormal(Band):
    """Noise, a mixture of normals, around a mean that lies in an interval."""

    centre: NormalMixture

    @property
    def bounds(self) -> Interval:
        """The interval that holds the mean."""
        return between(self.mean - self.half_width, self.mean + self.half_width)

    @property
    def pbox(self) -> "PBox":
        """The band between the noise's CDF centred on the lower end and on the upper end, for each target."""
        return ContaminatedRegression(self.centre, self, jnp.zeros(())).pbox

    @property
    def imprecision(self) -> Array:
        """The interval's half-width, in the target's units."""
        return self.half_width

    def decompose(self) -> Decomposition:
        """AU is the noise's variance, and EU the squared error that the interval stands for: (h / deviations)²."""
        return Decomposition(self.centre.decompose().aleatoric, (self.half_width / self.deviations) ** 2)


@pytree
class IntervalLogits(Band):
    """A softmax over logits that lie in intervals."""

    centre: CategoricalMixture

    @property
    def logits(self) -> Interval:
        """The interval of each logit."""
        middle = self.centre.logits[0] if len(self.centre.logits) == 1 else jnp.log(self.mean)
        return between(middle - self.half_width, middle + self.half_width)

    @property
    def credal_set(self) -> CredalSet:
        """The exact range of each class's probability over the box of logits."""
        bounds = softmax(self.logits)
        return unchecked(CredalSet, lower=bounds.lower, upper=bounds.upper)

    @property
    def imprecision(self) -> Array:
        """The logits' mean half-width. It finds novel inputs, and hardly minds noisy labels."""
        return self.half_width.mean(-1)

    def decompose(self) -> Decomposition:
        """AU is the centre's, and EU the excess log loss that the intervals stand for.

        Logits with independent errors δₖ of deviation hₖ / deviations cost q = E[Var_p(δ)]/2 = Σ pₖ(1 − pₖ)·Var(δₖ)/2.
        That holds for small errors. EU = 1 / (1/q + 1/log K) agrees with it there, and stays under log K.
        """
        chances = self.mean
        cost = (chances * (1 - chances) * (self.half_width / self.deviations) ** 2).sum(-1) / 2
        most = math.log(chances.shape[-1])
        return Decomposition(
            self.centre.decompose().aleatoric, jnp.minimum(cost, 1e30) / (1 + jnp.minimum(cost, 1e30) / most)
        )


@pytree
class Contaminated:
    """Equation (16): ``weight`` times a precise prediction, plus 1 − ``weight`` times an imprecise one."""

    precise: Prediction
    imprecise: Any
    weight: Float[Array, ""]

    @property
    def mean(self) -> Array:
        """The mean at the centre of the set."""
        return self._mixed(self.precise.mean, self.imprecise.mean)

    def log_prob(self, y: Any) -> Array:
        """The log-probability of ``y`` at the centre of the set."""
        parts = jnp.stack([self.precise.log_prob(y), self.imprecise.log_prob(y)], -1)
        shares = jnp.stack([self.weight, 1 - self.weight], -1)
        return jax.nn.logsumexp(parts, -1, b=jax.lax.broadcast_to_rank(shares, parts.ndim))

    @property
    def imprecision(self) -> Array:
        """The interval model's half-width, whatever the weight: of its logits, or else of its bounds or its set."""
        own = self.imprecise
        if provides(own, Imprecise):
            return own.imprecision
        return (
            (own.credal_set.upper - own.credal_set.lower).mean(-1) / 2 if provides(own, Credal) else own.bounds.radius
        )

    def decompose(self) -> Decomposition:
        """AU is the precise model's and EU the interval model's. Of bare bounds, that is the squared half-width."""
        own = self.imprecise
        bare = not (provides(own, Decomposable) or provides(own, Credal))
        return Decomposition(
            decompose(self.precise).aleatoric, own.bounds.radius**2 if bare else decompose(own).epistemic
        )

    def _mixed(self, precise: Array, imprecise: Array) -> Array:
        return self.weight * precise + (1 - self.weight) * imprecise


@pytree
class ContaminatedRegression(Contaminated):
    """A ContNN's prediction of a real number."""

    @property
    def bounds(self) -> Interval:
        """The interval that holds the mean."""
        return jax.tree.map(lambda end: self._mixed(self.precise.mean, end), self.imprecise.bounds)

    @property
    def pbox(self) -> "PBox":
        """The precise CDF, mixed with the noise's CDF centred on either end of the interval, for each target."""
        import numpyro.distributions as dist  # Slow to import, and needed nowhere else here.

        from tuq.sets.pbox import PBox

        if not isinstance(self.precise, NormalMixture):
            raise ValueError(f"a p-box needs a NormalMixture as the precise part, not a {type(self.precise).__name__}")
        weights, means, variances = self.precise.normals()
        noise_weights, offsets, noise_variances = _noise(self.imprecise).normals()
        shares = dist.Categorical(_beside(weights * self.weight, noise_weights * (1 - self.weight)))
        deviations = jnp.sqrt(_beside(variances, noise_variances))

        def mixture(end: Array) -> dist.Distribution:
            return dist.MixtureSameFamily(shares, dist.Normal(_beside(means, end[None] + offsets), deviations))

        bounds = self.imprecise.bounds
        return PBox.from_distributions(lower_cdf=mixture(bounds.upper), upper_cdf=mixture(bounds.lower))


@pytree
class ContaminatedClassification(Contaminated):
    """A ContNN's prediction of a class."""

    @property
    def credal_set(self) -> CredalSet:
        """The precise probabilities, mixed with every member of the imprecise model's set."""
        return jax.tree.map(lambda end: self._mixed(self.precise.mean, end), self.imprecise.credal_set)


def contaminate(precise: Any, imprecise: Any, weight: Any) -> ContaminatedRegression | ContaminatedClassification:
    """Combine two predictions for the same rows by equation (16)."""
    classifying = provides(imprecise, Credal)
    if not classifying and not provides(imprecise, Bounded):
        raise ValueError(
            f"an interval model's prediction needs .bounds or .credal_set, but {type(imprecise).__name__} has neither"
        )
    precise = as_model_prediction(precise, jnp.shape(imprecise.mean) if classifying else None)
    if jnp.shape(precise.mean) != jnp.shape(imprecise.mean):
        shapes = f"{jnp.shape(precise.mean)} and {jnp.shape(imprecise.mean)}"
        raise ValueError(f"both models must have the same task, but their means have shapes {shapes}")
    kind = ContaminatedClassification if classifying else ContaminatedRegression
    return kind(precise, imprecise, jnp.asarray(weight, float))


def _noise(prediction: Any) -> NormalMixture:
    """An interval model's noise around zero: that of its centre, with its tails, or else a normal of its AU."""
    if isinstance(prediction, IntervalNormal):
        return prediction.centre.shifted(-prediction.centre.means)
    variances = decompose(prediction).aleatoric[None]
    return unchecked(NormalMixture, means=jnp.zeros_like(variances), variances=variances, joint=False)


def _beside(members: Array, others: Array) -> Array:
    return jnp.moveaxis(jnp.concatenate([members, others]), 0, -1)
