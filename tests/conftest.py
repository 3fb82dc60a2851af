import gc
import os
import sys

import jax
import jaxtyping
import pytest

# Tests of rounding and of last bits need the code that users get. The rest compile in a hurry, several times as fast.
FAITHFUL = (
    "tests/intervals/test_rounding",
    "tests/sets/test_entropy",
    "tests/measures/test_decomposition",
    "tests/core/",
)
LONG_RUNNING = ("tests/models/test_sampled",)  # These gain more from optimised code than its compilation costs.
GIVEN_FLAGS = os.environ.get("XLA_FLAGS", "")


def set_compiler(faithful, optimised=False):
    """Most of the tests' time is compilation, and each core is busy with a worker of its own."""
    flags = ["--xla_flags_reset", "--xla_cpu_parallel_codegen_split_count=1"]
    flags.append(f"--xla_backend_optimization_level={int(faithful or optimised)}")
    if jax.__version_info__ < (0, 11):  # Its older emitters compile twice as fast.
        flags.append(f"--xla_cpu_use_fusion_emitters={str(faithful).lower()}")
    os.environ["XLA_FLAGS"] = " ".join([GIVEN_FLAGS, *flags])  # The last of a kind counts, and workers inherit these.


set_compiler(faithful=False)
jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(100_000)  # Tracing makes many small objects, and a collection walks all of JAX's caches.
if sys.version_info < (3, 15):  # Where the hook of jaxtyping 0.3.11 works.
    jaxtyping.install_import_hook("tuq", "shapes.check")


def pytest_addoption(parser):
    parser.addoption("--faithful", action="store_true", help="give every test the optimised code that users get")


@pytest.fixture(scope="module", autouse=True)
def _compiler(request):
    name = request.node.nodeid
    set_compiler(
        request.config.getoption("--faithful", False) or name.startswith(FAITHFUL), name.startswith(LONG_RUNNING)
    )
    yield
    set_compiler(faithful=False)


@pytest.fixture(scope="session", autouse=True)
def _private_compilation_cache(tmp_path_factory):
    """Compiled programs stay out of the user's cache. A folder named in the environment keeps them between runs."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
