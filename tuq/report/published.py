"""Published results on the six standard regression sets, in the target's units."""

from typing import NamedTuple

SETS = ("concrete", "energy", "kin8nm", "power-plant", "wine-quality-red", "yacht")
_MATSUBARA = "Matsubara 2024, arXiv:2405.09536v2, Table 1"


class Published(NamedTuple):
    """One method's mean test figures, in the order of ``SETS``."""

    nll: tuple[float, ...]
    rmse: tuple[float, ...]
    source: str


PUBLISHED = {
    "PBP": Published(
        (3.161, 2.042, -0.896, 2.837, 0.968, 1.634),
        (5.667, 1.804, 0.098, 4.124, 0.635, 1.015),
        "Hernández-Lobato and Adams 2015, PMLR 37, Table 1",
    ),
    "MC dropout": Published(
        (2.93, 1.21, -1.14, 2.80, 0.93, 1.25),
        (4.82, 0.54, 0.08, 4.01, 0.62, 0.67),
        "the README of Gal's DropoutUncertaintyExps at 6eb4497 (grid search)",
    ),
    "Deep Ensembles": Published(
        (3.06, 1.38, -1.20, 2.79, 0.94, 1.18), (6.03, 2.09, 0.09, 4.11, 0.64, 1.58), f"as quoted in {_MATSUBARA}"
    ),
    "Deep Evidential": Published(
        (3.01, 1.39, -1.24, 2.81, 0.89, 1.03), (5.85, 2.06, 0.09, 4.23, 0.61, 1.57), f"as quoted in {_MATSUBARA}"
    ),
    "WGBoost": Published((2.83, 0.53, -0.44, 2.60, 0.95, 0.16), (4.15, 0.42, 0.15, 3.19, 0.61, 0.48), _MATSUBARA),
}
