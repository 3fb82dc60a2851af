"""What a dependency sweep found: its findings in plain sentences, and the sections of its page."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tuq.experiments.dependency.figures import example_fits, heat_maps, response_curves
from tuq.experiments.dependency.results import REFERENCE, Results
from tuq.report.page import Report, Section
from tuq.report.style import label, listed, number, percent
from tuq.sweeps.dependence import Estimate, seed_mean

SMALL_LEAK = 0.1


def report_of(results: Results) -> Report:
    """The report on a finished sweep."""
    title = f"Noise, missing data and uncertainty: {results.settings['data']}"
    table, reference = (
        results.table(results.models),
        results.table([REFERENCE]) if REFERENCE in results.scores else None,
    )
    return Report(title, findings(results), _sections(results), table, results.summary(), reference)


def findings(results: Results) -> list[str]:
    """The verdict, then a sentence on each model, on the reference, and on any cells that diverged."""
    responses = [f"{label(name)}: {_response(results, name)}" for name in results.scores]
    return [_verdict(results), *responses, *_reference(results), *_divergences(results)]


def _verdict(results: Results) -> str:
    leaks = {label(name): results.dependence[name][:2] for name in results.models}
    leaks = {name: pair for name, pair in leaks.items() if not np.isnan([leak.value for leak in pair]).all()}
    if not leaks:
        return "This sweep cannot measure dependence: that takes two levels of each knob whose cells did not diverge."
    mixed = [name for name, pair in leaks.items() if any(leak.lower > SMALL_LEAK for leak in pair)]
    apart = [name for name, pair in leaks.items() if all(leak.upper <= SMALL_LEAK for leak in pair)]
    unclear = [name for name in leaks if name not in mixed + apart]
    limit = percent(SMALL_LEAK)
    tangled = "Aleatoric (AU) and epistemic (EU) uncertainty depend on each other in {}"
    claims = [
        (mixed, f"{tangled}: over {limit} of the variation in one of them leaks from the other's cause."),
        (apart, f"AU follows noise and EU follows missing data, with both leaks under {limit}, in {{}}."),
        (unclear, f"For {{}}, the seeds do not settle whether both leaks are under {limit}."),
    ]
    sentences = [claim.format(listed(names)) for names, claim in claims if names]
    by_leak = sorted((pair[1].value, name) for name, pair in leaks.items() if math.isfinite(pair[1].value))
    if len(by_leak) > 1:
        (least, best), (most, worst) = by_leak[0], by_leak[-1]
        sentences.append(f"EU's leak runs from {percent(least)} ({best}) to {percent(most)} ({worst}).")
    if REFERENCE in results.scores and (exact := results.dependence[REFERENCE].epistemic_leak.value) > SMALL_LEAK:
        sentences.append(
            f"An exact posterior's EU leaks {percent(exact)}, so in regression that is not in itself a fault."
        )
    return " ".join(sentences)


def _response(results: Results, name: str) -> str:
    grid, scores, dependence = results.grid, results.scores[name], results.dependence[name]
    aleatoric, epistemic = seed_mean(scores.aleatoric), seed_mean(scores.epistemic)

    def effect(cause: str, place: tuple[int, int]) -> str:
        if np.isnan(aleatoric[0, 0] + aleatoric[place]):
            return f"the effect of {cause} is not defined"
        return f"{cause} {_changes(aleatoric[0, 0], aleatoric[place], epistemic[0, 0], epistemic[place])}"

    kept = grid.kept(results.settings["rows"])
    effects = [effect("the most noise", (-1, 0))] * (len(grid.noise) > 1)
    effects += [effect(f"going from {kept[0]:,} to {kept[-1]:,} rows", (0, -1))] * (len(grid.removed) > 1)
    leaks = {"AU": dependence.aleatoric_leak.value, "EU": dependence.epistemic_leak.value}
    known = [f"{part}'s leak is {percent(leak)}" for part, leak in leaks.items() if math.isfinite(leak)]
    return f"{'; '.join(effects) or 'one cell shows no response'}. {listed(known) + '.' if known else ''}".strip()


def _changes(au: float, new_au: float, eu: float, new_eu: float) -> str:
    if au > 0 and eu > 0:
        return f"multiplies AU by {number(new_au / au, 2)} and EU by {number(new_eu / eu, 2)}"
    return f"takes AU from {number(au, 2)} to {number(new_au, 2)} and EU from {number(eu, 2)} to {number(new_eu, 2)}"


def _reference(results: Results) -> list[str]:
    if REFERENCE not in results.scores or math.isnan(results.dependence[REFERENCE].ratio_leak.value):
        return []
    exact = results.dependence[REFERENCE]
    ratios = [f"{percent(results.dependence[name].ratio_leak.value)} for {label(name)}" for name in results.models]
    return [
        "Some dependence is real. An exact posterior's EU is proportional to noise variance ÷ rows, so even the exact "
        f"linear model's EU leaks {percent(exact.epistemic_leak.value)} here. The ratio EU/AU takes that part out: "
        f"its leak is {percent(exact.ratio_leak.value)} for the exact model, against {listed(ratios)}."
    ]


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
        "Means over the test rows and the seeds. If the two were independent, AU would change only from row to row of "
        f"a map, and EU only from column to column. Each map has its own colour scale. {unit}"
    )
    curves = "Each knob is turned with the other at its lowest. Bands are 95% intervals over the seeds."
    if {"bnn", "contnn"} <= set(results.models):
        curves += " ContNN's AU is the BNN's, so their lines coincide."
    fits = "Test rows at the first seed: undisturbed, with the most noise, and with the fewest training rows."
    return [
        Section("AU and EU over the grid", [maps], figure=heat_maps(results), figure_name="heat-maps"),
        Section("Response to each knob", [curves], figure=response_curves(results), figure_name="response-curves"),
        Section("Example fits", [fits], figure=example_fits(results), figure_name="example-fits"),
        Section("Leaks", _definitions(results), [_statistics(results, name) for name in results.scores]),
        Section("Data and settings", results.record["notes"], _settings(results)),
    ]


def _definitions(results: Results) -> list[str]:
    paragraphs = [
        "AU's leak is the share of its variance over the grid that noise alone does not explain, and EU's leak the "
        "share that removal alone does not explain. The disentanglement error is that of de Jong et al. "
        "(arXiv:2408.12175); it uses correlations, so a small but steady response counts as much as a large one. All "
        "are 0 at best. Brackets hold 95% jackknife intervals over the seeds. Error and NLL are for the least "
        "disturbed cell."
    ]
    if REFERENCE in results.scores:
        paragraphs.append(
            "The exact model is conjugate Bayesian linear regression with a flat prior. Where the truth is not linear "
            "in its features, its AU also holds what a line cannot fit, which dampens its response to noise."
        )
    elif {"inn", "contnn"} & set(results.models):
        paragraphs.append(
            "The INN's width depends on where the training rows lie, and on their labels only through the features "
            "that its network learns. A small leak in its EU, and in ContNN's, is therefore largely by design."
        )
    return paragraphs


def _statistics(results: Results, name: str) -> dict[str, Any]:
    dependence, scores = results.dependence[name], results.scores[name]
    error = seed_mean(scores.error)[0, 0]
    return {
        "Model": label(name),
        "AU leak": _interval(dependence.aleatoric_leak, percent),
        "EU leak": _interval(dependence.epistemic_leak, percent),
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
