"""The kinds of saved predictions, and the names by which their arrays are recognised."""

import re

KINDS = {
    "probabilities": ("probabilities",),
    "logits": ("logits",),
    "means-variances": ("means", "variances"),
    "means-deviations": ("means", "deviations"),
    "means-log-variances": ("means", "log-variances"),
    "probability-bounds": ("lower", "upper"),
    "logit-bounds": ("lower", "upper"),
    "mean-bounds": ("lower", "upper"),
}
AXES = ("members", "rows", "classes", "targets", "pair")

_ROLES = {  # The first that fits a name decides.
    "lower": r"lower|low|lo|lb",
    "upper": r"upper|high|hi|ub",
    "classes": r"classes|class names",
    "log-variances": r"log ?var(iance)?s?",
    "logits": r"logits?|log ?(prob(s|as?|abilities)?|softmax)",
    "probabilities": r"prob(s|as?|ability|abilities)?|softmax",
    "unknown": r"log",
    "variances": r"var(iance)?s?|sigma2",
    "deviations": r"std(s|devs?)?|sds?|sigmas?|scales?|deviations?",
    "means": r"means?|mus?|locs?",
    "labels": r"labels?|targets?|true|^y( test)?$",
}


def role_of(name: str) -> str | None:
    """What an array holds, going by the words in its name.

    >>> role_of("test_probs"), role_of("log_var"), role_of("arr_0")
    ('probabilities', 'log-variances', None)
    """
    words = re.sub(r"[\W_]+", " ", name).lower()
    return next((role for role, pattern in _ROLES.items() if re.search(rf"\b({pattern})\b", words)), None)


def is_regression(kind: str) -> bool:
    """Whether predictions of this kind are of numbers and not of classes."""
    return kind.startswith("mean")


def is_bounds(kind: str) -> bool:
    """Whether predictions of this kind are lower and upper bounds, which have no members."""
    return kind.endswith("bounds")
