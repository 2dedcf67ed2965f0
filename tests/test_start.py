"""What a fresh process loads, and which devices it starts."""

import os
import subprocess
import sys

import pytest

import cajax as cx

pytestmark = pytest.mark.slow


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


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
