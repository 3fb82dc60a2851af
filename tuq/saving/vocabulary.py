"""All that a saved model can name. Files hold the keys, so a key never changes, while a class may move."""

import pkgutil
from typing import Any

_CLASSES = {
    "regression": "tuq.models.tasks:Regression",
    "classification": "tuq.models.tasks:Classification",
    "training": "tuq.models.training:Training",
    "mlp": "tuq.models.network:MLP",
    "cnn": "tuq.models.network:CNN",
    "ensemble": "tuq.models.ensemble:Ensemble",
    "bnn": "tuq.models.bnn:BNN",
    "inn": "tuq.models.inn:INN",
    "contnn": "tuq.models.contnn:ContNN",
    "crednn": "tuq.models.crednn:CredNN",
    "rsnn": "tuq.models.rsnn:RSNN",
    "state": "tuq.models.model:State",
    "scaler": "tuq.models.scaling:Scaler",
    "noise calibration": "tuq.models.tasks:NoiseCalibration",
    "members": "tuq.models.ensemble:Members",
    "sampled": "tuq.models.bnn:Sampled",
    "diagnostics": "tuq.models.nuts:Diagnostics",
    "boxed": "tuq.models.inn:Boxed",
    "features": "tuq.models.box:Features",
    "box": "tuq.models.box:Box",
    "covered": "tuq.models.covering:Covered",
    "linear posterior": "tuq.models.linear:_Posterior",
    "calibration": "tuq.measures.conformal:Calibration",
}
_ACTIVATIONS = {
    name: f"flax.linen:{name}"
    for name in ("celu", "elu", "gelu", "leaky_relu", "relu", "selu", "sigmoid", "silu", "softplus", "tanh")
}
NAMES = _CLASSES | _ACTIVATIONS


def name_of(value: Any) -> str | None:
    """The name of ``value``'s class, or of the activation that it is; None for anything of the user's own."""
    place = f"{type(value).__module__}:{type(value).__qualname__}"
    names = [name for name in _CLASSES if _CLASSES[name] == place]
    return next(iter(names or [name for name in _ACTIVATIONS if named(name) is value]), None)


def named(name: str) -> Any:
    """The class or activation called ``name``. Only its own module is imported."""
    if name not in NAMES:
        raise ValueError(f"it holds a {name!r}, which this version does not know: upgrade tuq")
    return pkgutil.resolve_name(NAMES[name])
