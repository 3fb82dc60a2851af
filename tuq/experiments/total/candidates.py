"""The totals that are compared, and how each is scored on test rows."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array

from tuq.core.checks import nan_unless
from tuq.experiments.total.baselines import clear, widened
from tuq.intervals.interval import Interval
from tuq.measures import metrics
from tuq.measures.conformal import calibrate, split_rows
from tuq.measures.held_out import Rows, fit_bnn_weight, fit_weights, held_out_rows, positive
from tuq.measures.imprecise import Contaminated, SetPrediction
from tuq.measures.mixtures import CategoricalMixture, NormalMixture, of_class
from tuq.measures.protocols import Bounded, Credal, provides
from tuq.measures.weights import Weights, weighted

SUM, CALIBRATED, PROBABILITIES, CLEAR = "sum", "calibrated", "probabilities", "clear"
BASELINES = {"point": "split_conformal", "quantile": "cqr"}
Scores = dict[str, Any]


class Targets(NamedTuple):
    """One fit's targets, with the ``held`` rows first and the test rows after, and regions of the test rows."""

    held: int
    coverage: float
    y: Array
    scale: Array
    regions: dict[str, Array]


def score_totals(
    predictions: Mapping[str, Any], sensitivity: Mapping[str, Weights], targets: Targets
) -> dict[str, Scores]:
    """The scores by model and by total. Like totals are scored under one ``vmap``, so they compile only once."""
    rows = {name: held_out_rows(own, targets.y) for name, own in predictions.items() if name not in BASELINES}
    given, notes = {}, {}
    for name in rows:
        for total, (own, note) in _given(predictions[name], rows[name], sensitivity.get(name), targets).items():
            given[name, total], notes[name, total] = own, note
    scores = {key: found | notes[key] for key, found in _each(_score_given, given, targets).items()}
    rival = (PROBABILITIES, _score_default) if next(iter(rows.values())).classifying else (CLEAR, _score_clear)
    for total, score in ((CALIBRATED, _score_calibrated), rival):
        scores |= _each(score, {(name, total): own for name, own in rows.items()}, targets)
    for name in (name for name in BASELINES if name in predictions):
        held, test = jnp.split(predictions[name], [targets.held])
        scores[name, BASELINES[name]] = _region_scores(
            widened(held, targets.y[: targets.held], test, targets.coverage), targets
        )
    return {model: {total: own for (name, total), own in scores.items() if name == model} for model in predictions}


def _given(
    prediction: Any, rows: Rows, sensitivity: Weights | None, targets: Targets
) -> dict[str, tuple[Rows, Scores]]:
    """Each total that the paper defines for this prediction: its rows with weighted parts, and its weights."""
    rules = {SUM: Weights(1, 1)} | ({"sensitivity_rule": sensitivity} if sensitivity else {})
    if isinstance(prediction, NormalMixture | CategoricalMixture):
        rules["ensemble_rule"] = Weights.from_ensemble(prediction, targets.scale)
    elif isinstance(prediction, SetPrediction):
        rules["crednn_rule"] = Weights.from_crednn(prediction)
    elif provides(prediction, Bounded) or provides(prediction, Credal):
        rules["inn_rule"] = Weights.from_inn(prediction, targets.scale)
    totals = {name: (_weighted(rows, weights), _noted(weights)) for name, weights in rules.items()}
    if isinstance(prediction, Contaminated):
        fit = split_rows(targets.held)[0]
        weight = fit_bnn_weight(_at(prediction, fit, rows.classifying), targets.y[fit])
        refitted = held_out_rows(dataclasses.replace(prediction, weight=weight), targets.y)
        totals["fitted_bnn_weight"] = refitted, {"bnn_weight": weight}
    return totals


def _at(prediction: Any, indices: np.ndarray, classifying: bool) -> Any:
    """A prediction for some of its rows, which lie last, or just before the classes."""
    return jax.tree.map(lambda leaf: jnp.take(leaf, indices, -1 - classifying) if jnp.ndim(leaf) else leaf, prediction)


def _each(score: Callable[[Rows, Targets], Scores], rows: Mapping[Any, Rows], targets: Targets) -> dict[Any, Scores]:
    scores = jax.vmap(lambda own: score(own, targets))(jax.tree.map(lambda *leaves: jnp.stack(leaves), *rows.values()))
    return {key: {name: values[place] for name, values in scores.items()} for place, key in enumerate(rows)}


def _score_given(rows: Rows, targets: Targets) -> Scores:
    held, test = _parted(rows, targets)
    if rows.classifying:  # The other rows may have fitted this total.
        held = held.at(split_rows(targets.held)[1])
    return _total_scores(test) | _conformal_scores(calibrate(held, held.y, (1, 1)), test, targets)


def _score_calibrated(rows: Rows, targets: Targets) -> Scores:
    held, test = _parted(rows, targets)
    if rows.classifying:
        fit = held.at(split_rows(targets.held)[0])
        weights = fit_weights(fit, fit.y)
        return _score_given(_weighted(rows, weights), targets) | _noted(weights)
    calibration = calibrate(held, held.y)
    scores = _total_scores(_weighted(test, calibration.weights)) | _noted(calibration.weights)
    return scores | _conformal_scores(calibration, test, targets)


def _score_default(rows: Rows, targets: Targets) -> Scores:
    held, test = _parted(rows, targets)
    return _conformal_scores(calibrate(held, held.y), test, targets)


def _score_clear(rows: Rows, targets: Targets) -> Scores:
    return _region_scores(clear(*_parted(rows, targets), targets.coverage), targets)


def _parted(rows: Rows, targets: Targets) -> tuple[Rows, Rows]:
    return rows.at(slice(targets.held)), rows.at(slice(targets.held, None))


def _weighted(rows: Rows, weights: Weights) -> Rows:
    return dataclasses.replace(rows, parts=weighted(rows.parts, weights))


def _noted(weights: Weights) -> Scores:
    met = weights.meets_condition.all().astype(float)
    return {"alpha_1": weights.aleatoric.mean(), "alpha_2": weights.epistemic.mean(), "meets_condition": met}


def _total_scores(test: Rows) -> Scores:
    """The NLL, and how well the total ranks errors: wrong classes, or the larger half of the absolute errors."""
    total = test.parts.total
    if test.classifying:
        return {"nll": test.loss.mean(), "ranking": metrics.auroc(total, test.mean.argmax(-1) != test.y)}
    nll = -norm.logpdf(test.y, test.mean, jnp.sqrt(positive(total))).mean()
    return {"nll": nll, "ranking": metrics.auroc(total, test.loss > jnp.median(test.loss))}


def _conformal_scores(calibration: Any, test: Rows, targets: Targets) -> Scores:
    region = (calibration.prediction_set if test.classifying else calibration.interval)(test, targets.coverage)
    sound = ~jnp.isnan(calibration.scores).any()
    return {name: nan_unless(sound, score) for name, score in _region_scores(region, targets).items()}


def _region_scores(region: Interval | Array, targets: Targets) -> Scores:
    y, scores = targets.y[targets.held :], {"width": metrics.width(region)}
    if isinstance(region, Interval):
        scores["interval_score"] = metrics.interval_score(region, y, targets.coverage)
    inside = region.contains(y) if isinstance(region, Interval) else of_class(region, y)
    inside = nan_unless(~jnp.isnan(scores["width"]), inside)
    by_region = {f"coverage_{name}": inside.mean(where=rows) for name, rows in targets.regions.items()}
    return scores | {"coverage": inside.mean()} | by_region
