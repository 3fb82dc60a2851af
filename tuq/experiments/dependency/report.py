"""What a dependency sweep found: its findings in plain sentences, and the sections of its page."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tuq.experiments._distance import DEFINITIONS, TERMS, about_controls, closest, in_words, table, times
from tuq.experiments.dependency.figures import beside_truth, example_fits, heat_maps, response_curves
from tuq.experiments.dependency.results import REFERENCE, Results
from tuq.report.page import Report, Section
from tuq.report.style import label, listed, number, percent
from tuq.sweeps.dependence import Estimate, leak, seed_mean
from tuq.sweeps.distance import FORMULA


def report_of(results: Results) -> Report:
    """The report on a finished sweep."""
    title = f"Noise, missing data and uncertainty: {results.settings['data']}"
    reference = results.table([REFERENCE]) if REFERENCE in results.scores else None
    rows = results.table(results.models)
    return Report(title, findings(results), _sections(results), rows, results.summary(), reference)


def findings(results: Results) -> list[str]:
    """The verdict, then a sentence on each model, on the leaks, and on any cells that diverged."""
    responses = [f"{label(name)}: {_response(results, name)}" for name in results.scores]
    verdict = _distance_from_truth(results) if results.knows_truth else _distance_from_loss(results)
    return [verdict or "Every cell diverged.", *responses, *_leaks(results), *_divergences(results)]


def _distance_from_truth(results: Results) -> str | None:
    distances = results.distances
    if (best := closest({name: distances[name] for name in results.models})) is None:
        return None
    lead = f"{label(best)} is closest to the truth:" if len(results.models) > 1 else f"For {label(best)},"
    others = [
        f"{times(own.aleatoric_factor)} and {times(own.epistemic_factor)} for {label(name)}"
        for name, own in distances.items()
        if name in results.scores and name != best
    ]
    rest = f" The factors are {'; '.join(others)}." if others else ""
    formula = f"The formula {FORMULA} has an EU factor of {times(distances[FORMULA].epistemic_factor)}."
    return f"{lead} {in_words(distances[best])}.{rest} {formula} {TERMS}"


def _distance_from_loss(results: Results) -> str | None:
    checks = {label(name): results.checks[name] for name in results.models}
    if not (checks := {name: own for name, own in checks.items() if not math.isnan(own.total_factor)}):
        return None
    totals = listed([f"{times(own.total_factor)} for {name}" for name, own in checks.items()])
    noise = listed([f"{times(own.aleatoric_factor)} for {name}" for name, own in checks.items()])
    return (
        "The truth of this data is not known, but its test loss and the added noise are. The total of aleatoric (AU) "
        f"and epistemic (EU) uncertainty misses the test loss by a factor of {totals}. AU lies outside the range that "
        f"the true noise must be in by a factor of {noise}. 1 is perfect."
    )


def _response(results: Results, name: str) -> str:
    grid, scores = results.grid, results.scores[name]
    aleatoric, epistemic = seed_mean(scores.aleatoric), seed_mean(scores.epistemic)

    def effect(cause: str, place: tuple[int, int]) -> str:
        if np.isnan(aleatoric[0, 0] + aleatoric[place]):
            return f"the effect of {cause} is not defined"
        return f"{cause} {_changes(aleatoric[0, 0], aleatoric[place], epistemic[0, 0], epistemic[place])}"

    kept, found = results.kept, results.checks[name].noise_found
    effects = [effect("the most noise", (-1, 0))] * (len(grid.noise) > 1)
    effects += [effect(f"going from {kept[0]:,} to {kept[-1]:,} rows", (0, -1))] * (len(grid.removed) > 1)
    effects += [f"AU rises by {percent(found)} of the added variance"] * math.isfinite(found)
    return f"{'; '.join(effects) or 'one cell shows no response'}."


def _changes(au: float, new_au: float, eu: float, new_eu: float) -> str:
    if au > 0 and eu > 0:
        return f"multiplies AU by {number(new_au / au, 2)} and EU by {number(new_eu / eu, 2)}"
    return f"takes AU from {number(au, 2)} to {number(new_au, 2)} and EU from {number(eu, 2)} to {number(new_eu, 2)}"


def _leaks(results: Results) -> list[str]:
    leaks = []
    for name, dependence in results.dependence.items():
        if math.isfinite(own := dependence.epistemic_leak.value):
            true = results.knows_truth and percent(results.true_dependence(name).epistemic_leak.value)
            leaks.append(f"{percent(own)} for {label(name)}{f' (its true EU: {true})' if true else ''}")
    moral = f"A small leak is no sign of a good estimate: true EU grows with noise too, and {FORMULA} leaks nothing."
    return [f"EU's leak is {listed(leaks)}. {moral}"] if leaks else []


def _divergences(results: Results) -> list[str]:
    reasons = {REFERENCE: "have too few rows to determine the posterior"}
    return [
        f"{label(name)}: {count} of {results.grid.size} cells {reasons.get(name, 'diverged')} "
        "and are left out of every mean."
        for name, dependence in results.dependence.items()
        if (count := dependence.diverged)
    ]


def _sections(results: Results) -> list[Section]:
    unit = "Variances are drawn as their roots." if results.is_regression else "AU and EU are in nats."
    maps = (
        f"Means over the test rows and the seeds. Each map has its own colour scale. {unit} True AU changes only from "
        "row to row of a map. True EU changes along both."
    )
    curves = "Each knob is turned with the other at its lowest. Bands are 95% intervals over the seeds."
    if {"bnn", "contnn"} <= set(results.models):
        curves += " ContNN's AU is the BNN's, so their lines coincide."
    fits = "Test rows at the first seed: undisturbed, with the most noise, and with the fewest training rows."
    return [
        *_against_what_is_known(results, unit),
        Section("AU and EU over the grid", [maps], figure=heat_maps(results), figure_name="heat-maps"),
        Section("Response to each knob", [curves], figure=response_curves(results), figure_name="response-curves"),
        Section("Example fits", [fits], figure=example_fits(results), figure_name="example-fits"),
        Section("Leaks", _definitions(results), _leak_table(results)),
        Section("Data and settings", results.record["notes"], _settings(results)),
    ]


def _against_what_is_known(results: Results, unit: str) -> list[Section]:
    figure: Any = {"figure": beside_truth(results), "figure_name": "estimate-and-truth"}
    if results.knows_truth:
        about = f"Solid lines are estimates, and dashed ones the truth, as means over the seeds. {unit}"
        if results.is_regression and len({"bnn", "inn", "contnn"} & set(results.models)) > 1:
            about += " In regression the default INN and ContNN rest on the BNN's posterior, and share its AU and EU."
        method = [*DEFINITIONS, about_controls(results.models[0])]
        return [
            Section("Estimate beside truth", [about], **figure),
            Section("Distance from the truth", method, table(results.distances)),
        ]
    about = (
        "True AU is at least that of the added noise alone, and at most the test loss of the best model at that level "
        "of noise, as far as the test rows measure it: the bands. AU + EU should equal the test loss, drawn dashed: "
        f"the {'squared error' if results.is_regression else 'log loss'} on equally noisy test targets. {unit}"
    )
    factors = "A factor is exp(mean |log(estimate / known)|) over the cells. Inside its range AU counts as right."
    checks = [
        {"Model": label(name), "AU against its range": times(own.aleatoric_factor)}
        | ({"AU's rise ÷ added variance": number(own.noise_found)} if results.is_regression else {})
        | {"Total against test loss": times(own.total_factor)}
        for name, own in results.checks.items()
    ]
    return [Section("Estimates beside what is known", [about], **figure), Section("Checks", [factors], checks)]


def _definitions(results: Results) -> list[str]:
    paragraphs = [
        "AU's leak is the share of its variance over the grid that noise alone does not explain, and EU's leak the "
        "share that removal alone does not explain. The disentanglement error is that of de Jong et al. "
        "(arXiv:2408.12175); it uses correlations, so a small but steady response counts as much as a large one. These "
        "measure dependence, and not whether an estimate is right. True AU's leak is 0, and true EU's is not. Brackets "
        "hold 95% jackknife intervals over the seeds. Error and NLL are for the least disturbed cell."
    ]
    if REFERENCE in results.scores:
        paragraphs.append(
            "The exact model is conjugate Bayesian linear regression with a flat prior. Where the truth is not linear "
            "in its features, its AU also holds what a line cannot fit, which dampens its response to noise. Its EU "
            "is proportional to noise variance ÷ rows, so it leaks, while EU/AU does not."
        )
    return paragraphs


def _leak_table(results: Results) -> list[dict[str, Any]]:
    rows = [_statistics(results, name) for name in results.scores]
    formula = leak(np.broadcast_to(1 / results.kept, results.grid.shape[:2]), knob=1)
    return [*rows, dict.fromkeys(rows[0], "") | {"Model": FORMULA, "EU leak": percent(formula)}]


def _statistics(results: Results, name: str) -> dict[str, Any]:
    dependence, scores = results.dependence[name], results.scores[name]
    error, true = seed_mean(scores.error)[0, 0], results.true_dependence(name) if results.knows_truth else None
    return {
        "Model": label(name),
        "AU leak": _interval(dependence.aleatoric_leak, percent),
        "EU leak": _interval(dependence.epistemic_leak, percent),
        **({"True EU's leak": _interval(true.epistemic_leak, percent)} if true else {}),
        **({"EU/AU leak": _interval(dependence.ratio_leak, percent)} if results.is_regression else {}),
        "Disentanglement error": _interval(dependence.disentanglement_error, lambda value: number(round(value, 2))),
        **({"RMSE": number(error)} if results.is_regression else {"Error": percent(error)}),
        "NLL": number(seed_mean(scores.nll)[0, 0]),
        "Diverged": dependence.diverged,
    }


def _interval(estimate: Estimate, show: Callable[[float], str]) -> str:
    value, lower, upper = map(show, estimate)
    return value if lower == "–" else f"{value} [{lower}, {upper}]"


def _settings(results: Results) -> list[dict[str, Any]]:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name} {part}" for name, part in value.items())
        return ", ".join(map(str, value)) if isinstance(value, list) else str(value)

    entries = results.settings | {name: results.record[name] for name in ("device", "versions")}
    return [{"Setting": name.replace("_", " "), "Value": text(value)} for name, value in entries.items()]
