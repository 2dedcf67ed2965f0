"""How replicates are kept on devices, and what `xla` does for accelerators, checked on the CPU."""

import functools
import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from conftest import python
from problems import BERNOULLI, GAUSSIAN

import cajax as cx
from cajax._simulation.engines import tiled
from cajax._simulation.engines.tiles import Tiles, free_bytes
from cajax._simulation.engines.xla import XlaTiles

pytestmark = pytest.mark.slow


def on_xla(given, **options):
    options = {"replicates": 40, "max_budget": 800, "engine": "xla"} | options
    return cx.simulate(cx.make_instance(**given), cx.PAN(), cx.GLRHeuristic(0.1), **options)


@pytest.mark.slow
@pytest.mark.long
def test_lanes_that_wait_for_the_stops_test_make_the_same_pulls(monkeypatch):
    instance = cx.make_instance("gaussian", means=[0.3, 0.0, -0.5], variances=1, costs=[1, 2.1, 3.3])
    options = {"replicates": 40, "checkpoints": [50, 333], "max_budget": 700}
    expected = cx.simulate(instance, **options)
    monkeypatch.setattr(Tiles, "on_accelerator", True)
    got = cx.simulate(instance, engine="xla", **options)
    assert (got.counts == expected.counts).all() and (got.status == expected.status).all()
    assert {"stopped", "censored"} == set(got.status)
    np.testing.assert_allclose(got.curves.budget, expected.curves.budget)


@pytest.mark.long
@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError, ValueError], ids=["cold", "warm"])
def test_a_device_that_runs_out_of_memory_goes_on_with_a_narrower_tile(error, monkeypatch):
    expected, refused, runner = on_xla(BERNOULLI), [], XlaTiles.runner

    def short_of_memory(run, stage, span, tile):
        if len(tile.left) > 16:
            refused.append(True)
            raise error("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
        return run(stage, span, tile)

    monkeypatch.setattr(XlaTiles, "runner", lambda *given: functools.partial(short_of_memory, runner(*given)))
    np.testing.assert_array_equal(on_xla(BERNOULLI).counts, expected.counts)
    assert refused


@pytest.mark.parametrize("report", [None, {"bytes_in_use": 0, "bytes_limit": 0}])
def test_a_gpu_that_does_not_say_what_is_free_gets_a_fair_size_and_a_note(report):
    with pytest.warns(cx.Note, match="4 GiB"):
        assert free_bytes((SimpleNamespace(platform="gpu", memory_stats=lambda: report),)) == 2**32


def test_a_plan_is_made_on_the_cpu_though_there_is_an_accelerator(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda **_: [SimpleNamespace(platform="tpu")])
    instance = cx.make_instance(**GAUSSIAN, means=[1, 0])
    assert cx.plan(instance, rule=cx.Uniform(), replicates=16).to_dict()["median_cost"] > 0
    with pytest.raises(AttributeError, match="memory_stats"):  # a simulation does go to it
        cx.simulate(instance)


@pytest.mark.long
def test_tiles_and_waves_fit_the_free_memory(monkeypatch):
    expected, tiles, runner = on_xla(BERNOULLI, replicates=300), set(), XlaTiles.runner
    monkeypatch.setattr(tiled, "free_bytes", lambda devices: 30_000)

    def spying(own, *given):
        run = runner(own, *given)
        return lambda stage, span, tile: tiles.add((own, stage, len(tile.left))) or run(stage, span, tile)

    monkeypatch.setattr(XlaTiles, "runner", spying)
    np.testing.assert_array_equal(on_xla(BERNOULLI, replicates=300).counts, expected.counts)
    assert 3000 < max(own.bytes(stage, width) for own, stage, width in list(tiles)) < 30_000


EIGHT_DEVICES = """
import json, jax, numpy as np, scipy.stats, cajax as cx
from cajax._simulation.engines import tiled
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_transfer_guard", "disallow")  # all but device_get and device_put, which are counted
moved, chunks, pack = [0], [], tiled._Wave.pack

def counted(move):
    def run(tree, *rest):
        moved[0] += sum(leaf.nbytes for leaf in jax.tree.leaves(tree))
        return move(tree, *rest)
    return run

def end_chunk(wave):
    live = pack(wave)
    chunks.append(moved[0])
    moved[0] = 0
    return live

jax.device_get, jax.device_put, tiled._Wave.pack = counted(jax.device_get), counted(jax.device_put), end_chunk
random = cx.RandomInstance(cx.Problem("gaussian", arms=3, variances=1), scipy.stats.norm(), scipy.stats.uniform(1, 2))

def run(replicates):
    chunks.clear()
    runs = cx.simulate(random, cx.PAN(), cx.GLRHeuristic(0.1), replicates=replicates, max_budget=600, engine="xla")
    return {"counts": runs.counts.tolist(), "devices": runs.settings["devices"], "bytes": max(chunks[1:])}

with jax.default_device(jax.devices()[3]):
    one = run(29)
print(json.dumps([one, run(29), run(2000)]))
"""


@pytest.mark.long
def test_eight_devices_equal_one_and_a_chunk_moves_only_a_few_numbers():
    one, few, many = json.loads(python(EIGHT_DEVICES, JAX_PLATFORMS="cpu"))
    assert (one["devices"], few["devices"]) == (1, 8) and len(set(map(tuple, one["counts"]))) > 20
    assert one["counts"] == few["counts"] == many["counts"][:29]
    assert 0 < many["bytes"] <= few["bytes"] + 16 < 400  # one more tile takes two more numbers
