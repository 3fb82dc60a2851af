"""The dependency experiment, from data to report."""

import filecmp
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tuq.core.files import json_bytes, write_all
from tuq.data.writing import csv_bytes
from tuq.datasets.dataset import Dataset
from tuq.report.findings import findings
from tuq.report.page import Section, page_files
from tuq.report.style import label, number, percent, styled
from tuq.report.sweep_figures import example_fits, heat_maps, response_curves
from tuq.sweeps.dependence import Estimate, seed_mean
from tuq.sweeps.grid import Grid
from tuq.sweeps.results import REFERENCE, Results
from tuq.sweeps.resuming import stored_sweep
from tuq.sweeps.store import Store

log = logging.getLogger(__name__)

_REFERENCE_FILE = "reference.csv"


def dependency_report(
    dataset: Dataset,
    models: Mapping[str, Any],
    out: str | Path,
    grid: Grid | None = None,
    seed: int = 0,
    block: int | None = None,
) -> list[str]:
    """Sweep ``models`` over ``grid``, write the results and the report to ``out``, and return the findings.

    Finished blocks are kept under ``out``, so the same call goes on where it stopped. ``block`` is as in ``sweep``.
    """
    store = stored_sweep(dataset, models, grid or Grid(), seed, Path(out), block)
    return publish(store, Path(out)) if store else []


def publish(store: Store, out: Path) -> list[str]:
    """Draw a finished sweep into its own folder and into ``out``, and return the findings."""
    results = store.results()
    found = findings(results)
    title = f"Noise, missing data and uncertainty: {results.settings['data']}"
    with styled():
        files = page_files(title, found, _sections(results))
    files |= {"results.csv": csv_bytes(results.table(results.models)), "summary.json": json_bytes(results.summary())}
    if REFERENCE in results.scores:
        files[_REFERENCE_FILE] = csv_bytes(results.table([REFERENCE]))
    earlier = out / _REFERENCE_FILE
    is_foreign = earlier.exists() and not _is_stored(earlier, store)
    write_all(store.folder, files)
    if is_foreign and _REFERENCE_FILE in files:
        del files[_REFERENCE_FILE]
        log.warning("%s is from no stored sweep, so it stays: this one's is in %s", earlier, store.folder)
    if out != store.folder:
        write_all(out, files)
    if not is_foreign and _REFERENCE_FILE not in files:
        earlier.unlink(missing_ok=True)
    return found


def _is_stored(path: Path, store: Store) -> bool:
    """Whether a sweep beside ``store`` keeps a copy of this file, so that nothing is lost with it."""
    return any(filecmp.cmp(path, copy, shallow=False) for copy in store.folder.absolute().parent.glob(f"*/{path.name}"))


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
