"""Aleatoric, epistemic and total uncertainty, and the scores that judge them."""

import lazy_loader

# ``tuq.metrics`` is looked up as an attribute of this folder, so the module loads on first use.
__getattr__ = lazy_loader.attach(__name__, submodules=["metrics"])[0]
