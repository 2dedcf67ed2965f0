"""What a fresh process loads, and which devices it starts."""

import os
import re
import sys
from pathlib import Path

import pytest
from conftest import python

import cajax as cx

pytestmark = pytest.mark.slow

REFERENCE = Path(__file__).parents[2] / "docs" / "reference"


def loaded_by(*arguments):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from cajax._cli.main import main; main()"
    )
    return set(python(script, *arguments).splitlines()[-1].split())


def test_help_loads_no_jax():
    assert not loaded_by("--help") & {"jax", "pandas", "scipy"}


def test_the_live_commands_load_no_tables_or_solvers(tmp_path):
    cx.Experiment(cx.Problem("bounded", arms=3), 100, tmp_path / "live.db").close()
    for command, *rest in [("ask", 3), ("tell", 1, 0.5), ("status",)]:
        modules = loaded_by("experiment", command, tmp_path / "live.db", *rest)
        assert "jax" in modules and not modules & {"pandas", "scipy", "optax", "pyarrow", "matplotlib"}


def test_every_public_name_loads():
    assert {"PAN", "kernels", "simulate"} < set(cx.__all__) and all(hasattr(cx, name) for name in cx.__all__)


@pytest.mark.long
def test_small_work_starts_no_device():
    """With a platform that does not exist, starting any of JAX's back ends is an error."""
    script = """
import jax, numpy as np, pytest, scipy.stats, cajax as cx
from problems import GAUSSIAN, WIDE
for name, given in WIDE.items():
    instance = cx.make_instance(**given)
    assert cx.optimal_allocation(instance).rate > 0
    if name != "own-family":
        with cx.Experiment(instance, budget=60) as experiment:
            experiment.run(lambda _: np.ones(2) if name == "pareto" else 1)
cx.make_instance(**GAUSSIAN, features=[[1, 0, 0], [0, 1, 0]], items=[[1, 1, 1], [0, 0, 1]], theta=[1, 1, 1])
rng = np.random.default_rng(0)
cx.optimal_allocation(cx.make_instance(**GAUSSIAN, features=rng.random((100, 40)), theta=rng.random(40)), 0.1)
random = cx.RandomInstance(cx.Problem("bernoulli", arms=3), scipy.stats.uniform(0.1, 0.8))
cx.simulate(random, max_budget=100, checkpoints=3, engine="compiled")
with pytest.raises(RuntimeError, match="absent"):
    jax.devices()
"""
    python(script, JAX_PLATFORMS="absent", PYTHONPATH=os.pathsep.join(sys.path))


@pytest.mark.long
def test_a_dask_client_starts_no_device(tmp_path):
    script = """
import sys, distributed, scipy.stats, cajax as cx
random = cx.RandomInstance(cx.Problem("bernoulli", arms=3), scipy.stats.uniform(0.1, 0.8))
worker = {"n_workers": 1, "env": {"JAX_PLATFORMS": "cpu"}, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with distributed.LocalCluster(**worker) as cluster, distributed.Client(cluster) as client:
    print(len(cx.Sweep({"random": random}, [cx.PAN()], replicates=5, max_budget=50).run(sys.argv[1], client)))
"""
    assert python(script, tmp_path, JAX_PLATFORMS="absent") == "5\n"


@pytest.mark.skipif(not REFERENCE.exists(), reason="the manual is not beside the tests")
def test_the_reference_lists_every_public_name():
    pages = "".join(page.read_text() for page in REFERENCE.iterdir())
    assert set(re.findall(r"::: cajax\.(\w+)", pages)) == {*cx.__all__, "testing"}
