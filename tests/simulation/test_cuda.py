"""The `cuda` engine's own host code and PTX, on an emulated card."""

import json
import warnings
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from conftest import python
from emulator import Emulated, emulated_card
from parts import HeavyTails, Patient
from problems import BERNOULLI, FEATURES, GAUSSIAN, WIDE
from scipy import stats

import cajax as cx
from cajax._compiler.cuda import Card
from cajax._simulation.engines import choice, cuda
from cajax._simulation.engines.tiles import capability
from cajax._sweep import grid

pytestmark = pytest.mark.slow
TRAP = cx.instances.paper_cost_trap()
SMALL = cx.make_instance(**GAUSSIAN, means=[1, 0.6, 0], costs=[1, 3, 2]), cx.Uniform(), cx.GLRHeuristic(0.1)


@pytest.fixture(autouse=True)
def card():
    with emulated_card():
        yield


def assert_as_on_the_cpu(*arguments, **options):
    options = {"replicates": 40} | options
    ours, expected = (cx.simulate(*arguments, **options, engine=name) for name in ("cuda", "compiled"))
    assert (ours.settings["engine"], expected.settings["engine"]) == ("cuda", "compiled")
    same = (ours.counts == expected.counts).all(1)
    assert same.mean() >= 0.95 and "failed" not in ours.status
    for field in ("status", "answers", "correct", "costs"):
        np.testing.assert_array_equal(getattr(ours, field)[same], getattr(expected, field)[same])
    return ours, expected


@pytest.mark.long
def test_the_readmes_problem_runs_to_a_decision():
    ours, expected = assert_as_on_the_cpu(TRAP, checkpoints=[50, 333])
    assert (ours.status == "stopped").all() and ours.correct.all() and len(np.unique(ours.budget)) > 30
    np.testing.assert_allclose(ours.curves.rate, expected.curves.rate)


RANDOM = cx.RandomInstance(cx.make_instance(**GAUSSIAN | FEATURES).problem, stats.norm(), stats.uniform(1, 2))
WAYS = {
    "screening": ((cx.make_instance(**GAUSSIAN, means=np.linspace(4, 0, 50)), cx.PAN()), {"max_budget": 2000}),
    "batches": ((cx.make_instance(**BERNOULLI),), {"batch": 7}),
    "blocks": ((cx.make_instance(**BERNOULLI), cx.PAN()), {"block_growth": 0.1}),
    "race": ((cx.make_instance(**BERNOULLI), cx.Race()), {}),
    "pool": ((cx.instances.made_up_pool(),), {}),
    "random-instances": ((RANDOM,), {"max_budget": 2000, "precision": "float32"}),
    "own-world-and-stop": ((*SMALL[:2], Patient(results=300.0)), {"world": HeavyTails()}),
    "no-money-for-the-opening": (SMALL, {"max_budget": 4}),
    **{name: ((cx.make_instance(**given),), {"max_budget": 3000}) for name, given in WIDE.items()},
}


@pytest.mark.long
@pytest.mark.parametrize("way", WAYS)
def test_it_takes_all_that_the_compiled_engine_takes(way):
    assert_as_on_the_cpu(*WAYS[way][0], **WAYS[way][1])


@pytest.mark.long
@pytest.mark.parametrize("card", [(7, 5), (8, 6)])
def test_older_cards_give_the_same_runs(card):
    with emulated_card(card):
        assert_as_on_the_cpu(cx.make_instance(**BERNOULLI), precision="float32")


def test_where_the_cuts_fall_changes_no_result_and_a_slow_card_gets_short_launches(monkeypatch):
    launch, launches = Emulated.launch, []
    monkeypatch.setattr(Emulated, "launch", lambda *given: launches.append(launch(*given)))
    for seconds in (np.inf, 1e-9):
        monkeypatch.setattr(cuda, "LAUNCH_SECONDS", seconds)
        launches.clear()
        ours, _ = assert_as_on_the_cpu(*SMALL, replicates=8, max_budget=300)
    assert len(launches) > ours.pulls.max() - 2 * cuda.FIRST_PULLS > 60


def test_ctrl_c_is_heard_between_launches(monkeypatch):
    cx.simulate(*SMALL, replicates=2, engine="cuda")  # so that the rehearsal is over
    made, runner, launch, launches = [], cuda.CudaTiles.runner, Emulated.launch, []

    def launch_and_interrupt(*given):
        launches.append(launch(*given))
        made[-1].interrupt.value = len(launches) >= 3  # the opening, the fit, and the first rounds

    monkeypatch.setattr(cuda.CudaTiles, "runner", lambda *given: made.append(runner(*given)) or made[-1])
    monkeypatch.setattr(Emulated, "launch", launch_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        cx.simulate(*SMALL, engine="cuda")
    assert len(launches) == 4


def fail_to_load(*_):
    raise RuntimeError("CUDA_ERROR_INVALID_PTX")


def shift_every_count(results):
    for counts in (result for result in results if result.shape == (3, 512, 4)):  # arms, threads, bytes
        counts[..., 0] ^= 1


def spoil_one_thread(results):
    for sums in (result for result in results if result.shape == (3, 512, 8)):
        sums[:, 37, 1] += 1


@pytest.mark.parametrize(
    ("fault", "words"),
    [(fail_to_load, "failed on the card"), (shift_every_count, "with the CPU"), (spoil_one_thread, "two threads")],
)
def test_a_card_that_fails_or_disagrees_is_not_used(fault, words, monkeypatch):
    launch = Emulated.launch
    monkeypatch.setattr(Emulated, "launch", lambda *given: launch(*given) or fault(given[2]))
    monkeypatch.setattr(choice, "_faults", {})
    with pytest.raises(cx.InputError, match=words):
        cx.simulate(*SMALL, engine="cuda")
    with pytest.warns(cx.Note, match="cuda engine .* so this runs on xla"):
        runs = cx.simulate(*SMALL, replicates=1000, threads=1)
    assert runs.settings["engine"] == "xla" and runs.correct.mean() > 0.9


def test_auto_takes_a_card_only_for_enough_replicates():
    def engine(replicates, threads=1):
        with warnings.catch_warnings(action="error"):
            return cx.simulate(*SMALL, replicates=replicates, threads=threads, max_budget=30).settings["engine"]

    assert [engine(999), engine(1000), engine(1000, threads=16)] == ["compiled", "cuda", "compiled"]
    with jax.default_device("cpu"):
        assert engine(1000) == "compiled"
    with emulated_card(capability=None):
        assert engine(1000) == "xla"
        with pytest.raises(cx.InputError, match="needs an NVIDIA card"):
            cx.simulate(*SMALL, engine="cuda")
    with emulated_card(capability=(7, 0)), pytest.warns(cx.Note, match="under 7.5"):
        assert cx.simulate(*SMALL, replicates=1000, threads=1, max_budget=30).settings["engine"] == "xla"


def test_a_sweep_gives_the_card_many_shards_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "LEAST_FOR_EACH_THREAD", 1)
    monkeypatch.setattr(grid, "on_cpu", lambda: choice.on_cpu())
    sweep = cx.Sweep({"small": SMALL[0]}, [SMALL[1]], [SMALL[2]], replicates=1450, max_budget=30, shard=100)
    with jax.default_device("cpu"):
        expected = sweep.run(tmp_path)
    shards = sorted(tmp_path.glob("*.parquet"))
    for shard in shards[:2] + shards[3:]:
        shard.unlink()
    pd.testing.assert_frame_equal(sweep.run(tmp_path), expected)
    assert [cx.load_runs(shard).settings["engine"] for shard in shards] == ["compiled"] * 3 + ["cuda"] * 12


class Factoring(cx.Rule):
    def propensities(self, view, dice):
        return jax.numpy.linalg.cholesky(jax.numpy.diag(view.weights)).sum(0)


def test_what_the_compiler_lacks_is_named():
    with pytest.raises(cx.InputError, match="engine cuda cannot take the primitive cholesky"):
        cx.simulate(SMALL[0], Factoring(), engine="cuda")


def test_the_architecture_follows_the_oldest_card():
    def cards(*capabilities, platform="PJRT C API\ncuda 12090"):
        client = SimpleNamespace(platform_version=platform)
        return [SimpleNamespace(platform="gpu", client=client, compute_capability=each) for each in capabilities]

    assert capability(cards("12.0", "8.7", "9.0")) == (8, 7)
    assert capability(cards("gfx90a", platform="PJRT C API\nrocm 60342")) is None and capability(jax.devices()) is None
    assert [Card.of(card).architecture for card in [(7, 5), (8, 0), (8, 7), (12, 0)]] == [75, 80, 86, 90]


FOUR_CARDS = """
import json, sys, jax, cajax as cx
jax.config.update("jax_num_cpu_devices", 4)
sys.path.append(sys.argv[1])
from emulator import emulated_card
run = cx.instances.kanarios(), cx.PAN(), cx.GLRHeuristic(0.1)
with emulated_card():
    runs = [cx.simulate(*run, replicates=2100, max_budget=60, engine=name) for name in ("cuda", "compiled")]
print(json.dumps([runs[0].settings["devices"], *(each.counts.tolist() for each in runs)]))
"""


@pytest.mark.long
def test_replicates_are_dealt_to_several_cards():
    cards, ours, expected = json.loads(python(FOUR_CARDS, Path(__file__).parents[1], JAX_PLATFORMS="cpu"))
    assert cards == 4 and ours == expected
