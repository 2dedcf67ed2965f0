"""Files that release 0.1 wrote still open, and go on as they would have."""

import json
import shutil

import pytest
from stored import EXPERIMENTS, FOLDER, go_on, sweep

import cajax as cx
from cajax._sweep.store import Store


def test_no_part_of_a_sweep_is_taken_to_have_changed():
    definition = sweep()._definition()
    Store.open(FOLDER / "sweep", definition)
    with pytest.raises(cx.InputError, match="other problems"):
        Store.open(FOLDER / "sweep", definition | {"problems": definition["problems"][1:]})


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_asks_for_the_same_trials(name, tmp_path):
    with cx.Experiment.open(shutil.copy(FOLDER / f"{name}.sqlite", tmp_path)) as experiment:
        assert go_on(experiment, 15) == json.loads((FOLDER / "next-arms.json").read_text())[name]
