import os

import jax
import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_compilation_cache(tmp_path_factory):
    """Commands under test keep their compiled programs here, and not in the user's cache."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("compiled"))
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
