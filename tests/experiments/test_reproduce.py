import json

import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from icl_cp import experiments
from icl_cp.cli import app
from icl_cp.experiments.runs import METHODS, Evaluation, Run, measure
from icl_cp.experiments.scaling_law import advise


def reproduce(*arguments):
    result = CliRunner().invoke(app, ["reproduce", "--quick", *map(str, arguments)])
    if result.exception:
        raise result.exception


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    reproduce("all", "-o", folder)
    return folder


@pytest.mark.parametrize("name", [*experiments.EXPERIMENTS, "coverage-p-values"])
def test_a_table_and_a_figure_carry_their_settings(folder, name):
    table = pd.read_csv(folder / f"{name}.csv")
    assert {"method", "n", "d", "seed", "train_seed", "train_steps"} <= set(table)
    with Image.open(folder / f"{name}.png") as image:
        assert json.loads(image.info["Description"])["seed"] == 0


def test_every_method_covers(folder):
    table = pd.read_csv(folder / "coverage.csv")
    assert set(table["method"]) == set(METHODS)
    assert (table["coverage"] > 0.9 - 3 * table["coverage_error"]).all()


def test_standardising_survives_a_shift_that_ruins_the_raw_model(folder):
    table = pd.read_csv(folder / "shift.csv")
    rows = table.query("shifted == 'input_scale' and factor == 4 and method == 'icl-probe'")
    overlap = rows.set_index("standardize")["overlap"]
    assert overlap[False] < 0.3 < 0.7 < overlap[True]


def test_advice_comes_from_the_fit_and_is_tried_at_the_held_out_budget(folder):
    table = pd.read_csv(folder / "scaling.csv")
    assert (table["flops"] <= table["budget"]).all()
    advised = table[table["advised"]].iloc[0]
    assert advised["budget"] > table.loc[~table["held_out"], "budget"].max()
    advice = advise(folder / "scaling.csv", advised["budget"])
    assert (advice.layers, advice.tasks) == (advised["train_layers"], advised["tasks"])


def test_a_second_run_gives_the_same_table_and_a_changed_setting_another(folder):
    path = folder / "dimension.csv"
    first = path.read_text()
    reproduce("dimension", "-o", folder, "--set", "d=3", "--set", "noise=1")
    assert pd.read_csv(path)[["d", "noise"]].drop_duplicates().values.tolist() == [[3, 1]]
    reproduce("dimension", "-o", folder)
    assert path.read_text() == first


def test_the_spread_across_contexts_is_that_of_split_conformal_theory():
    # With 19 calibration rows, a context's coverage follows Beta(18, 2).
    result = measure(Run("ridge-split", Evaluation(n=38, contexts=1000, queries=30, candidates=2)))
    assert result["coverage"] == pytest.approx(0.9, abs=3 * result["coverage_error"])
    assert result["coverage_spread"] == pytest.approx((18 * 2 / (20**2 * 21)) ** 0.5, rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["covrage"], "no experiment is named 'covrage'"),
        (["coverage", "--set", "colour=red"], "no setting 'colour'"),
        (["coverage", "--set", "steps=many"], "cannot set steps to 'many'"),
        (["coverage", "--set", "confidence=90"], "such as 0.9"),
        (["shift", "--set", "contexts=1"], "contexts must be at least 2"),
        (["scaling", "--set", "held_out_budget=8e6"], "must not be one of the budgets"),
    ],
)
def test_a_mistake_is_named(arguments, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        reproduce(*arguments, "-o", tmp_path)
