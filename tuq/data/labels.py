"""The labels of a column of categories or classes: which spellings are one label, and which label a cell has."""

import re
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from tuq.data.cells import tidy
from tuq.data.numbers import PLAIN_NUMBER

Label = str | int | float


def label_counts(column: pd.Series) -> tuple[Counter[Label], str]:
    """How often each label occurs, under its commonest spelling, and a remark on spellings that are alike.

    ``Male``, ``male`` and ``male.`` are one label, and so are 2 and 2.0. Where case sets apart only symbols of one or
    two letters, all of them common, it is taken to be meant, as in the genotypes ``AA`` and ``Aa``.

    >>> label_counts(pd.Series(["Male", "male.", "Male", "1.1", "1.10"]))[0]
    Counter({'Male': 3, '1.1': 1, '1.10': 1})
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for value, times in sorted((_text(value), times) for value, times in column.value_counts().items() if times):
        spellings[_key(value)][value] += times
    twins = [own for own in spellings.values() if len(own) > 1]
    are_symbols = all(
        re.fullmatch(r"[^\W\d]\w?", text) and 10 * own[text] >= own.total() for own in twins for text in own
    )
    counts: Counter[str] = Counter()
    for own in spellings.values():
        counts.update(own if are_symbols else {own.most_common(1)[0][0]: own.total()})
    alike = "; ".join(", ".join(map(repr, own)) for own in twins[:3]) + ("; ..." if len(twins) > 3 else "")
    remark = f"; {'kept apart' if are_symbols else 'took as one label'} {alike}" if twins else ""
    # Labels are numbers only if each would be written back as it was typed.
    for kind, form in ((int, r"-?[0-9]{1,18}"), (float, r"-?[0-9]+\.[0-9]+")):
        if all(re.fullmatch(form, text) and str(kind(text)) == text for text in counts):
            return Counter({kind(text): times for text, times in counts.items()}), remark
    return Counter[Label](dict(counts.items())), remark


def label_codes(column: pd.Series, labels: list[Label]) -> np.ndarray:
    """Each cell's place in ``labels``, or -1: by its exact text, or else a like spelling, or else its value."""
    codes, values = pd.factorize(column)
    texts, found = list(map(_text, values)), np.full(len(values) + 1, -1, np.int32)
    for form in (str, _key, _value):
        forms = [form(str(label)) for label in labels]
        times = Counter(forms)
        places = {own: place for place, own in enumerate(forms) if times[own] == 1}
        for number in np.flatnonzero(found[:-1] < 0):
            found[number] = places.get(form(texts[number]), -1)
    return found[codes]


def in_order(labels: list[Label]) -> list[Label]:
    """Numbers in rising order, then text."""
    return sorted(labels, key=lambda label: (isinstance(value := _value(str(label)), str), value, str(label)))


def _text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _key(text: str) -> str:
    return re.sub(r"(?<=[^\W\d])\.$|^(-?[0-9]+)\.0$", r"\1", tidy(text).casefold())


def _value(text: str) -> Label:
    if not re.fullmatch(PLAIN_NUMBER, text) or not np.isfinite(float(text)):
        return text
    return int(text) if text.isdecimal() else float(text)
