"""The distance from the truth, as the reports word and tabulate it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tuq.report.style import label, number, percent
from tuq.sweeps.distance import Distance

DEFINITIONS = (
    "In regression true AU is the noise's variance, and true EU is (predicted mean − true mean)². In classification "
    "they are the entropy of the true probabilities, and KL(true ‖ predicted). They add up to the expected loss. True "
    "EU belongs to one fit, so each model has its own, and its scatter keeps even an exact posterior's factor above 1.",
    "A factor is exp(mean |log(estimate / truth)|) over the cells, and 1 at best. The share miss is the mean of "
    "|EU/TU − true EU/TU|. A verdict is wrong if EU/TU is on the other side of ½ from a true share outside 0.4 to 0.6. "
    "The excess loss is the geometric mean of true EU: less is a better predictor.",
)
TERMS = "AU is aleatoric uncertainty, from noise, and EU epistemic uncertainty, from missing data."


def about_controls(model: str) -> str:
    """What the last two rows of a table are."""
    return (
        f"The last two rows are trivial controls, with the predictions of {label(model)}. One keeps its AU and takes "
        "EU = c / rows, with the best c in hindsight. The other books all of the expected loss as AU."
    )


def in_words(distance: Distance) -> str:
    """A clause on one model's distance."""
    return (
        f"AU is off by a factor of {times(distance.aleatoric_factor)} and EU by {times(distance.epistemic_factor)}, "
        f"and the verdict on which is larger is wrong in {percent(distance.wrong_verdicts)} of the cells"
    )


def closest(distances: Mapping[str, Distance]) -> str | None:
    """The model with the least product of its two factors, unless all of them diverged."""
    both = {name: np.round(own.aleatoric_factor * own.epistemic_factor, 4) for name, own in distances.items()}
    return min((name for name in both if not np.isnan(both[name])), key=both.__getitem__, default=None)


def table(distances: Mapping[str, Distance]) -> list[dict[str, Any]]:
    """A row for each model or control."""
    ranked = any(np.isfinite(own.rank) for own in distances.values())
    return [
        {
            "Model": label(name),
            "AU factor": times(own.aleatoric_factor),
            "EU factor": times(own.epistemic_factor),
            "Share miss": number(round(own.share_miss, 3)),
            "Wrong verdicts": percent(own.wrong_verdicts),
            "Excess loss": number(own.excess_loss),
            **({"Rank": number(round(own.rank, 2))} if ranked else {}),
            "Diverged": own.diverged,
        }
        for name, own in distances.items()
    ]


def times(factor: float) -> str:
    """A factor, which is infinite for an estimate of 0."""
    return "∞" if factor == np.inf else f"{factor:.2f}" if factor < 10 else number(factor, 2)
