"""A table's target on its way to a model, and predictions on their way back to the table's own labels and units."""

import dataclasses
import json
import re
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import UInt8

from tuq.data.columns import Label


@dataclasses.dataclass(frozen=True)
class Units:
    """A model works on (y − ``shift``) / ``scale``, which is y itself unless float32 would lose its detail."""

    shift: float = 0.0
    scale: float = 1.0
    dates: bool = False

    @classmethod
    def of(cls, y: np.ndarray, dates: bool) -> Self:
        """The units for a target in float64. Dates count in days."""
        middle = float(np.median(y))
        spread = float(np.abs(y - middle).mean())
        shift = middle if dates or abs(middle) > 100 * spread else 0.0
        return cls(shift, 1.0 if 1e-6 < spread < 1e6 or not spread else spread, dates)

    def to_model(self, y: np.ndarray) -> np.ndarray:
        """The target as the model sees it."""
        return (y - self.shift) / self.scale

    def value(self, values: np.ndarray) -> Any:
        """The model's values in the table's units."""
        if self == Units():
            return values
        values = values.astype(float) * self.scale + self.shift
        return (values * 86_400_000).astype("datetime64[ms]") if self.dates else values

    def variance(self, variances: np.ndarray) -> np.ndarray:
        """The model's variances in the table's units, squared."""
        return variances if self.scale == 1 else variances.astype(float) * self.scale * self.scale


def labelled(codes: np.ndarray, classes: list[Label]) -> pd.Categorical:
    """The label for each place in ``classes``, and a missing value for -1."""
    labels: Any = pd.Index(classes)
    return pd.Categorical.from_codes(codes, labels.map(str) if labels.dtype == object else labels)


def labelled_sets(bits: UInt8[np.ndarray, "rows bytes"], classes: list[Label]) -> pd.Categorical:
    """Each row of packed booleans as text. A label with a comma, brace, quote or equals sign is quoted.

    >>> list(labelled_sets(np.packbits([[1, 0, 0], [0, 1, 1]], -1), ["a", 2, "x, y"]))
    ['{a}', '{2, "x, y"}']
    """
    names = np.array(
        [json.dumps(text, ensure_ascii=False) if re.search('[,{}"=]', text) else text for text in map(str, classes)]
    )
    rows = pa.Array.from_buffers(pa.binary(bits.shape[1]), len(bits), [None, pa.py_buffer(bits)]).dictionary_encode()
    members = (np.unpackbits(np.frombuffer(row, np.uint8)).nonzero() for row in rows.dictionary.to_pylist())
    return labelled(rows.indices.to_numpy(), [f"{{{', '.join(names[places])}}}" for places in members])
