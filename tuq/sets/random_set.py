"""Random sets (belief functions) on a budget of focal sets."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from tuq.core.checks import is_traced, nan_unless, require
from tuq.core.pytrees import assign, pytree, static, unchecked
from tuq.sets.credal import CredalSet, FiniteSet
from tuq.sets.means import mean_below, probable, rescaling_error
from tuq.sets.probabilities import as_array, as_event, broadcasting, distributions, rounding, weighted, widen


@pytree
class RandomSet(FiniteSet):
    """Masses on sets of classes (Shafer, 1976). Its credal set is every Σ m(A)·q_A, for distributions q_A on A.

    ``focal_sets`` holds one row of booleans per set, shared by the whole batch. ``masses`` has sets on its last axis.

    >>> belief = RandomSet([[True, False, False], [True, True, False], [True, True, True]], [0.5, 0.2, 0.3])
    >>> print(belief.belief(), belief.plausibility())
    [0.5 0.  0. ] [1.  0.5 0.3]
    """

    masses: Float[Array, "*batch sets"]
    # Known sets are part of the structure, so that ``vmap`` maps over the masses alone. Traced ones are an array.
    known_sets: bytes | None = static(repr=False)
    traced_sets: Bool[Array, "sets classes"] | None
    degree: int = static()  # no class belongs to more sets than this

    def __init__(self, focal_sets: Any, masses: Any) -> None:
        masses = distributions(masses, "masses")
        focal_sets, valid = _checked_sets(focal_sets, masses, "masses")
        degree = len(focal_sets)
        if is_traced(focal_sets):
            assign(self, masses=nan_unless(valid, masses), known_sets=None, traced_sets=focal_sets, degree=degree)
        else:  # rounded up, so that similar budgets share compiled code
            degree = min(degree, -(-int(focal_sets.sum(0).max()) // 8) * 8)
            assign(self, masses=masses, known_sets=focal_sets.tobytes(), traced_sets=None, degree=degree)

    @property
    def focal_sets(self) -> Bool[Array, "sets classes"]:
        """One row of booleans per set."""
        if self.known_sets is None:
            return jnp.asarray(self.traced_sets)
        with jax.ensure_compile_time_eval():
            return jnp.asarray(np.frombuffer(self.known_sets, bool).reshape(self.masses.shape[-1], -1))

    @classmethod
    def from_beliefs(cls, focal_sets: Any, beliefs: Any) -> Self:
        """Recover masses from the belief of each focal set: m(A) = Bel(A) − Σ m(B) over the focal sets B ⊂ A.

        Beliefs from a network need not be coherent. Negative masses become zero, any deficit goes to the set of all
        classes, and any excess is scaled away. That set is appended unless ``focal_sets`` is known to hold it.
        """
        beliefs = as_array(beliefs, "beliefs")
        sets, valid = _checked_sets(focal_sets, beliefs, "beliefs")
        in_range = (beliefs >= -rounding(beliefs)) & (beliefs <= 1 + rounding(beliefs))
        require(in_range, "beliefs must lie in [0, 1]", beliefs=beliefs)
        if is_traced(sets) or not sets.all(1).any():
            sets = (jnp if is_traced(sets) else np).concatenate([sets, np.ones((1, sets.shape[1]), bool)])
        return cls(sets, _masses(sets, beliefs, in_range & valid))

    @property
    def num_classes(self) -> int:
        """The length of the last axis of ``focal_sets``."""
        return self.focal_sets.shape[-1]

    @property
    def centre(self) -> Float[Array, "*batch classes"]:
        """A point prediction: the pignistic probabilities."""
        return self.pignistic()

    def belief(self, event: Any = None) -> Array:
        """Bel = Σ m(A) over the focal sets inside ``event``, a boolean per class. Without one: of each class."""
        return self._totals(self._event(event))[0]

    def plausibility(self, event: Any = None) -> Array:
        """Pl = Σ m(A) over the focal sets that meet ``event``, a boolean per class. Without one: of each class."""
        return self._totals(self._event(event))[1]

    @jax.jit
    @broadcasting()
    def pignistic(self) -> Float[Array, "*batch classes"]:
        """For each class, Σ m(A) / |A| over the focal sets that hold it (Smets and Kennes, 1994)."""
        return weighted(self.masses / self._sizes(), self.focal_sets)

    @jax.jit
    @broadcasting()
    def hartley(self) -> Float[Array, "*batch"]:
        """The generalised Hartley measure Σ m(A)·log |A|, in nats (Dubois and Prade, 1985)."""
        return (self.masses * jnp.log(self._sizes())).sum(-1)

    @jax.jit
    def reachable(self) -> CredalSet:
        """The narrowest intervals around the credal set. They hold more distributions than it does."""
        error = rescaling_error(self.masses) + self.degree / 2
        belief, plausibility = self._totals(None)
        box = probable(belief, plausibility, jnp.broadcast_to(error, belief.shape))
        return unchecked(CredalSet, lower=box.lower, upper=box.upper)

    def _event(self, event: Any) -> Any:
        return None if event is None else as_event(event, self.num_classes)

    @jax.jit
    @broadcasting()
    def _totals(self, event: Array | None) -> tuple[Array, ...]:
        """The masses of the sets inside ``event`` and of those that meet it, or the same for each class."""
        if event is None:
            singletons = self.focal_sets & (self._sizes() == 1)[:, None]
            return weighted(self.masses, singletons), weighted(self.masses, self.focal_sets)
        inside = jnp.where(self.focal_sets, (event == 1)[..., None, :], True).all(-1)
        meeting = (self.focal_sets & (event == 1)[..., None, :]).any(-1)
        valid = ((event == 0) | (event == 1)).all(-1)
        totals = ((self.masses * sets).sum(-1) for sets in (inside, meeting))
        return tuple(jnp.where(valid, x - jax.lax.stop_gradient(jnp.maximum(x - 1, 0)), jnp.nan) for x in totals)

    def _sizes(self) -> Array:
        return self.focal_sets.sum(-1, dtype=self.masses.dtype)

    def _least_expectation(self, payoffs: Array) -> Array:
        return mean_below(self.masses, jnp.where(self.focal_sets, payoffs[..., None, :], jnp.inf).min(-1))


def for_any_budget(belief: RandomSet) -> RandomSet:
    """``belief`` with its sets as an array, for functions that are too slow to compile anew for each budget."""
    sets = jax.lax.optimization_barrier(belief.focal_sets)
    return unchecked(RandomSet, masses=belief.masses, known_sets=None, traced_sets=sets, degree=belief.degree)


def _checked_sets(focal_sets: Any, values: Array, name: str) -> tuple[Any, Any]:
    """The focal sets as booleans, in NumPy unless they are traced, and whether they are valid."""
    sets = jnp.asarray(focal_sets) if is_traced(focal_sets) else np.asarray(focal_sets)
    if sets.ndim != 2 or len(sets) != values.shape[-1]:
        raise ValueError(
            f"focal_sets must have shape (sets, classes) and {name} (..., sets), "
            f"but they have {sets.shape} and {values.shape}"
        )
    boolean, occupied = (sets == 0) | (sets == 1), (sets != 0).any(1)
    require(boolean, "focal_sets must hold booleans", focal_sets=sets)
    require(occupied, "focal_sets must not hold an empty set", focal_sets=sets)
    return sets != 0, boolean.all() & occupied.all()


@jax.jit
@broadcasting()
def _masses(sets: Array, beliefs: Array, valid: Array) -> Array:
    """``sets`` holds the full set, perhaps as one more row than ``beliefs`` has columns."""
    sets = jax.lax.optimization_barrier(sets)  # or the compiler works out the inclusions itself, which takes seconds
    beliefs = nan_unless(valid.all(-1), widen(beliefs))
    count = beliefs.shape[-1]
    order = jnp.argsort(sets[:count].sum(1))  # by size, inclusion is a triangular matrix
    ordered = sets[order].astype(beliefs.dtype)
    inclusion = (ordered @ (1 - ordered).T == 0).astype(beliefs.dtype)
    inverse = solve_triangular(inclusion, jnp.eye(count, dtype=beliefs.dtype), unit_diagonal=True)
    place = jnp.argsort(order)
    masses = jax.nn.relu(weighted(beliefs, inverse[place][:, place]))
    masses = jnp.pad(masses, [(0, 0)] * (masses.ndim - 1) + [(0, len(sets) - count)])
    deficit = jax.nn.relu(1 - masses.sum(-1, keepdims=True))
    masses += jnp.where(jnp.arange(len(sets)) == sets.all(1).argmax(), deficit, 0)
    return masses / masses.sum(-1, keepdims=True)
