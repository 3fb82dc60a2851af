"""A sweep on other devices and hosts than the tests' own."""

import os
import socket
import subprocess
import sys

import chex
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.extend.core import jaxprs_in_params

import tuq
from tuq.models.registry import build
from tuq.sweeps.store import Store
from tuq.sweeps.sweep import grid_runner

SCRIPT = """
import argparse, pathlib, jax, numpy as np, tuq
from tuq.cli.runtime import add_hosts, join_hosts
from tuq.experiments.dependency import Settings, stored_sweep

parser = argparse.ArgumentParser()
parser.add_argument("out", type=pathlib.Path)
add_hosts(parser)
options = parser.parse_args()
join_hosts(options)
x = np.random.default_rng(0).normal(size=(200, 2))
data = tuq.Dataset("plane", "y", tuq.Regression(), x, x.sum(1))
fit = lambda key, x, y, mask: jax.random.normal(key, (3, 1)) + y.mean(where=mask)
models = {"own": (fit, lambda offsets, x: tuq.NormalMixture(offsets + x[None, :, 0], 1.0))}
stored_sweep(data, Settings(models=models, noise=[0.1, 0.2, 0.4], removed=[0, 0.5, 0.75], seeds=3, out=options.out))
"""


def start(out, devices, *flags):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen([sys.executable, "-c", SCRIPT, str(out), *flags], env=environment)


def two_hosts():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return ["--coordinator", f"127.0.0.1:{server.getsockname()[1]}", "--processes", "2", "--process-id"]


def test_a_host_that_cannot_write_says_so_and_leaves_no_other_waiting(tmp_path):
    (tmp_path / "file").touch()
    command = [sys.executable, "-m", "tuq", "dependency", "--out", tmp_path / "file" / "out", *two_hosts()]
    runs = [subprocess.Popen([*command, number], stderr=subprocess.PIPE, text=True) for number in "01"]
    try:
        assert "tuq: error: cannot write" in runs[0].communicate(timeout=100)[1]
        runs[1].communicate(timeout=100)
    finally:
        for run in runs:
            run.kill()
    assert all(run.returncode for run in runs)


def test_one_device_eight_devices_and_two_processes_agree(tmp_path):
    hosts = two_hosts()
    runs = [start(tmp_path / "one", 1), start(tmp_path / "eight", 8)]
    runs += [start(tmp_path / f"host{number}", 2, *hosts, str(number)) for number in range(2)]
    try:
        assert [run.wait(300) for run in runs] == [0] * 4
    finally:
        for run in runs:
            run.kill()
    assert not (tmp_path / "host1").exists()
    folders = [next((tmp_path / name / "sweeps").iterdir()) for name in ("one", "eight", "host0")]
    assert len({folder.name for folder in folders}) == 1
    one, *others = (Store.open(folder, "dependency").scores() for folder in folders)
    assert one.keys() == {"own", "reference"}
    for other in others:
        chex.assert_trees_all_close(other, one, rtol=1e-4, atol=1e-6)


@pytest.fixture
def accelerator(monkeypatch):
    """Take the branches that tuq takes on an accelerator. Traces of the other branches must not be reused, or kept."""
    jax.clear_caches()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    yield
    jax.clear_caches()


def test_an_accelerators_block_follows_its_memory(accelerator, monkeypatch):
    x = np.random.default_rng(0).normal(size=(20_000, 8))
    problem, sizes = tuq.Problem.split(tuq.Regression(), x, x.sum(1)), []
    for limit, seeds in ((2**20, 10), (2**25, 10), (2**27, 1000)):
        monkeypatch.setattr("tuq.sweeps.runner.memory_limit", lambda limit=limit: limit)
        runner = grid_runner(jax.random.key(0), {"exact": tuq.bayesian_linear()}, problem, tuq.Grid(seeds=seeds))
        usage = runner.program.lower(*runner.arguments(np.arange(1))).compile().memory_analysis()
        sizes.append(runner.workload.together)
        assert sizes[-1] == 1 or limit / 8 < usage.temp_size_in_bytes + usage.argument_size_in_bytes < limit
    assert 1 == sizes[0] < sizes[1] < sizes[2] < 5 * sizes[1]


def whole_sweep(key):
    x = np.linspace(0, 1, 60)
    models = build(["ensemble", "contnn"], tuq.Regression(), backbone=tuq.MLP((4,)))
    runner = grid_runner(key, models, tuq.Problem.split(tuq.Regression(), x, x), tuq.Grid([0], [0], seeds=2), block=2)
    return runner.program(*runner.arguments(np.arange(2)))


def entropies(key):
    members = jax.nn.softmax(jax.random.normal(key, (5, 100, 10)))
    sets = tuq.CredalSet.from_members(members), tuq.CredalHull(members), tuq.RandomSet(np.tri(10), members[0])
    return [tuq.decompose(credal) for credal in sets]


def propagation(key):
    weights = jax.random.normal(key, (8, 8))
    return tuq.propagate(lambda x, w: jax.nn.softmax(jax.nn.gelu(x @ w)))(tuq.Interval(weights, weights + 1), weights)


def pbox_expectations(key):
    means = jax.random.normal(key, (10,))
    return tuq.expectation(tuq.PBox.from_distributions(dist.Normal(means + 1), dist.Normal(means)), jax.numpy.sin)


@pytest.mark.parametrize("function", [whole_sweep, entropies, propagation, pbox_expectations])
def test_it_lowers_for_accelerators_with_no_call_to_the_host(accelerator, function):
    leaves = jax.jit(lambda key: jax.tree.leaves(function(key)))
    exported = jax.export.export(leaves, platforms=["cuda", "tpu"])(jax.random.key(0))
    assert exported.platforms == ("cuda", "tpu")
    assert "callback" not in exported.mlir_module()
    if function is not whole_sweep:  # Training may use an accelerator's reduced precision. A bound may not.
        assert set(precisions(leaves.trace(jax.random.key(0)).jaxpr)) <= {(jax.lax.Precision.HIGHEST,) * 2}


def precisions(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation.params["precision"]
        for inner in jaxprs_in_params(equation.params):
            yield from precisions(inner)


def test_an_accelerators_branches_give_the_same_entropies(request):
    credal = tuq.CredalSet.from_members(np.random.default_rng(0).dirichlet(np.ones(10), (5, 3000)))
    expected = tuq.lower_entropy(credal)
    request.getfixturevalue("accelerator")
    found = tuq.entropy_optimum(credal, "lower")
    np.testing.assert_allclose(found.value, expected, atol=1e-5)
    assert credal.contains(found.distribution).all()
