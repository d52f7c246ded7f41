import csv
import errno
import io
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import icl_cp
from icl_cp.checkpoint import shipped_path
from icl_cp.cli.results import round_outward
from icl_cp.files import atomic_path
from icl_cp.tables import comparison
from icl_cp.tables.comparison import Plan, compare

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
PREDICT = "predict train.csv new.csv --target price"
RIDGE = f"{PREDICT} --method ridge"


def save(train, new):
    train.to_csv("train.csv", index=False)
    new.drop(columns="price").to_csv("new.csv", index=False)


def output(result, **options):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out), **options)


@pytest.mark.parametrize("choice", ["", "--features smooth", "--method ridge"])
def test_rotation_covers_exactly_the_guaranteed_count(choice, run, houses):
    covered = 0
    for i in houses.index:
        save(houses.drop(i), houses.loc[[i]])
        row = output(run(f"{PREDICT} --confidence 0.8 {choice}")).iloc[0]
        covered += row.lower <= houses.price[i] <= row.upper
    assert covered == 16


@pytest.mark.parametrize("features", ["linear", "smooth"])
def test_the_example_gives_the_estimators_intervals(features, run):
    train, new = pd.read_csv(EXAMPLES / "diabetes.csv"), pd.read_csv(EXAMPLES / "new_patients.csv")
    train.to_csv("train.csv", index=False)
    new.to_csv("new.csv", index=False)
    found = output(run(f"predict train.csv new.csv -t progression --features {features}"))
    columns = sorted(new)
    model = icl_cp.ICLConformalRegressor(features=features).fit(train[columns], train.progression)
    expected = np.column_stack(model.predict_with_interval(new[columns], 0.9))
    np.testing.assert_allclose(found[["prediction", "lower", "upper"]], expected, rtol=0, atol=1e-3)


def test_rows_come_back_unchanged_and_the_user_hears_what_was_left_out(run, houses):
    houses.loc[[0, 1], "price"] = np.nan
    save(houses, houses[::-1])
    result = run(RIDGE)
    assert [line.rsplit(",", 3)[0] for line in result.out.splitlines()] == (
        Path("new.csv").read_text(encoding="utf-8").splitlines()
    )
    assert "Left out 2 rows with no 'price'" in result.err
    assert "identifiers: 'id'" in result.err


def test_identifiers_are_not_fitted_unless_kept(run, houses):
    save(houses[:-1], houses[-1:])
    result = run(RIDGE)
    assert all(name in result.err for name in ("'id'", "'owner'"))
    assert run(f"{RIDGE} --exclude ID --exclude owner").out == result.out
    assert run(f"{RIDGE} --keep id").out != result.out


def test_a_column_that_runs_1_2_3_is_fitted(run):
    dose = np.arange(1, 21)
    train = pd.DataFrame({"dose": dose, "price": 5 * dose + np.sin(dose)})
    save(train, train.loc[[2, 16]])
    np.testing.assert_allclose(output(run(PREDICT)).prediction, [15, 85], atol=3)


def test_a_column_that_is_blank_in_training_has_no_say(run):
    size = np.linspace(1, 9, 20)
    train = pd.DataFrame({"size": size, "remark": "", "price": 3 * size + np.sin(9 * size)})
    save(train, train.loc[[7]].assign(remark="checked"))
    result = run(PREDICT)
    assert result.out == run(f"{PREDICT} --exclude remark").out
    assert 3 < output(result).lower[0] < output(result).upper[0] < 27
    assert "nearly empty: 'remark'" in result.err


def test_the_output_keeps_the_style_of_new_and_its_own_column_names(run, houses):
    save(houses, houses)
    clean = output(run(RIDGE))
    houses.assign(Lower=1).to_csv("new.csv", index=False, sep=";", decimal=",")
    found = output(run(RIDGE), sep=";", decimal=",")
    assert found.lower_2.tolist() == clean.lower.tolist()


@pytest.mark.parametrize("source", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("suffix", ["tsv", "xlsx", "parquet"])
def test_each_format_converts_to_each(source, suffix, run, houses):
    save(houses, houses)
    clean = output(run(RIDGE))
    houses.to_excel("new.xlsx", index=False)
    houses.to_parquet("new.parquet")
    result = run(f"predict train.csv new.{source} -t price --method ridge -o out.{suffix}")
    assert (result.status, result.out) == (0, "")
    read_excel = partial(pd.read_excel, engine="openpyxl")
    read = {"tsv": pd.read_table, "xlsx": read_excel, "parquet": pd.read_parquet}[suffix]
    columns = ["id", "area", "prediction", "lower", "upper"]
    np.testing.assert_array_equal(read(f"out.{suffix}")[columns].astype(float), clean[columns])


def test_text_stays_text(run, houses):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "-2.5", "#REF!", "a\nb"]
    save(houses, houses[:7].assign(**{"=note": texts, "code": "007"}))
    rows = list(csv.reader(io.StringIO(run(RIDGE).out)))
    expected = ["'=note", "'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", *texts[4:]]
    assert [row[7] for row in rows] == expected
    run(f"{RIDGE} -o out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [(c.value, c.data_type) for c in sheet["H"]] == [(t, "s") for t in ["=note", *texts]]
    assert sheet["I2"].value == "007"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{PREDICT} -o ./new.csv", "is an input"),
        (f"{PREDICT} -o link.csv", "is an input"),
        (f"{PREDICT} -o none/out.csv", "no folder"),
        (f"{PREDICT} -o out.json", "must end in"),
        (f"{PREDICT} --plot out.bmp", "must end in"),
        (f"{PREDICT} --confidence 90", "as in 0.9"),
        (f"{PREDICT} --confidence nan", "as in 0.9"),
        (f"{PREDICT} --exclude aera", "Did you mean 'area'?"),
        (f"{PREDICT} --encoding klingon", "is not known"),
        (f"{PREDICT} --checkpoint train.csv", "train.csv"),
        (f"{RIDGE} --features smooth", "--method icl only"),
        (f"{RIDGE} --group district", "--group applies to --method icl only"),
        (f"{PREDICT} --group price", "--group cannot be the target"),
        (f"{PREDICT} --group distrct", "Did you mean 'district'?"),
        (f"{PREDICT} --group rooms --weight Rooms", "the same column"),
        (f"{PREDICT} --weight rooms", "line 7, column 'rooms': '' is not a weight"),
        (f"{PREDICT} --weight owner", "line 2, column 'owner': 'owner a' is not a weight"),
        (f"{PREDICT} --weight sold", "'2021-03-14' is not a weight"),
        (f"{PREDICT} --weight serial --text serial", "do not pass it to --text"),
        ("predict train.csv new.csv -t sold", "'sold' holds dates"),
        ("evaluate train.csv -t price --method ridge --device cuda", "--method icl only"),
        (f"{PREDICT} --exceeds inf", "finite"),
        ("predict train.csv none.csv -t price", "none.csv: No such file"),
        ("predict train.csv new.csv -t prise", "Did you mean 'price'?"),
        ("evaluate train.csv -t price --train-rows 20", "20 labelled rows"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(command, message, run, houses):
    save(houses, houses)
    Path("link.csv").symlink_to("train.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(command)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert message in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_repeated_name_is_kept_in_csv_and_refused_for_parquet(run, houses):
    save(houses, houses)
    houses.assign(a=1, b=2).rename(columns={"b": "a"}).to_csv("new.csv", index=False)
    assert ",a,a,prediction" in run(RIDGE).out
    assert "two columns of one name" in run(f"{RIDGE} -o out.parquet").err


def test_control_characters_neither_split_a_row_nor_reach_a_sheet(run, houses):
    save(houses, houses)
    houses.assign(note="a\r=1", bell="\a").to_csv("new.csv", index=False, quoting=csv.QUOTE_ALL)
    assert output(run(RIDGE)).note.tolist() == ["a\r=1"] * 20
    assert "line 2, column 'bell'" in run(f"{RIDGE} -o out.xlsx").err


def test_a_checkpoint_brings_its_own_features(run, houses):
    save(houses, houses[:2])
    shutil.copy(shipped_path("smooth"), "model.safetensors")
    found = output(run(f"{PREDICT} --checkpoint model.safetensors"))
    assert found.equals(output(run(f"{PREDICT} --features smooth")))


def test_too_few_rows_give_infinite_intervals_and_one_warning(run, houses):
    save(houses[:8], houses[8:])
    result = run(RIDGE)
    assert np.isinf(output(result)[["lower", "upper"]]).all(axis=None)
    assert result.err.count("at least 9 training rows") == 1
    assert "Infinite intervals: 12 of 12, the first on line 2.\n" in result.err


def test_infinite_intervals_are_counted_and_explained(run):
    table = pd.DataFrame(
        np.random.default_rng(0).lognormal(size=(115, 5)), columns=[*"abcd", "price"]
    )
    save(table[:15], table[15:])
    result = run(f"{PREDICT} --features linear")
    count = np.isinf(output(result)).any(axis=1).sum()
    assert 0 < count < 100
    assert f"Infinite intervals: {count} of 100, the first on line" in result.err
    assert "so unlike the 15 training rows" in result.err


def test_far_rows_are_counted_and_their_columns_named(run, houses):
    save(houses, houses)
    assert "Far outside" not in run(RIDGE).err
    new = houses.copy()
    new.loc[[3, 4], "rooms"], new.loc[[4, 7], "area"], new.loc[0, "id"] = 60, -9000, 10**9
    new.loc[8, ["rooms", "serial"]] = 70, houses.serial.max() + 10
    save(houses, new)
    assert "4 of 20 new rows, the first on line 5, in 'rooms', 'area'. " in run(RIDGE).err


def test_missing_names_other_gaps(run, houses):
    save(houses, houses)
    clean = output(run(RIDGE))
    marked = houses.fillna({"area": -999, "district": "Unknown"})
    for name in ("train.csv", "new.csv"):
        marked.to_csv(name, index=False, na_rep="unknown")
    assert output(run(f"{RIDGE} --missing -999 --missing unknown")).upper.equals(clean.upper)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_gets_one_line_and_changes_no_file(run, houses):
    import resource

    name, limit = "out.xlsx", 2_000
    save(houses, pd.concat([houses] * 10))
    assert run(f"{RIDGE} -o {name}").status == 0
    before = {path: path.read_bytes() for path in Path().iterdir()}
    # A process of its own, as a library's half-closed files complain only at exit.
    result = subprocess.run(
        [sys.executable, "-B", "-m", "icl_cp.cli", *RIDGE.split(), "-o", name],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "kernels")))},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    errors = [line for line in result.stderr.splitlines() if not line.startswith("Not fitted")]
    assert (result.returncode, errors) == (1, [f"Error: {name}: File too large."])
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_closed_folder_is_refused_before_the_work(run, houses, monkeypatch):
    def refuse(path, mode):  # chmod would not stop root
        raise PermissionError(errno.EACCES, "Permission denied", path)

    save(houses, houses)
    monkeypatch.setattr(os, "mkdir", refuse)
    result = run(f"{RIDGE} -o out.xlsx")
    assert (result.status, result.err) == (1, "Error: out.xlsx: Permission denied.\n")


def test_long_files_show_progress_on_a_terminal_only(run, houses, monkeypatch):
    save(houses, pd.concat([houses] * 4_500))
    quiet = run(RIDGE)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    shown = run(RIDGE)
    assert shown.out == quiet.out
    for step in ("Reading", "Writing"):
        assert (step in shown.err, step in quiet.err) == (True, False)


def test_evaluate_reports_each_method(run, houses):
    houses.to_csv("train.csv", index=False)
    command = "evaluate train.csv -t price --confidence 0.8 --splits 3"
    report = json.loads(run(f"{command} --json --plot scores.svg").out)
    names = [score["method"] for score in report["methods"]]
    assert names == ["icl gated", "icl linear", "jackknife+"]
    for score in report["methods"]:
        assert score["coverage_lower"] < score["coverage"] <= score["coverage_upper"]
    assert "median width" in Path("scores.svg").read_text(encoding="utf-8")
    baseline = report["methods"][-1]
    lines = run(f"{command} --method jackknife+ --method ridge --method split").out.splitlines()
    _, coverage, *_, width, _ = lines[3].split()
    assert (coverage, width) == (f"{baseline['coverage']:.1%}", f"{baseline['median_width']:.5g}")
    assert "It guarantees 60%, not 80%" in lines[-3]
    assert lines[-1].endswith(("--method ridge", "--method split"))


def test_evaluate_scores_held_out_rows_against_their_own_labels():
    seen = []

    def memorise(train, y, new, level):
        """Right for each row whose label it was given, and for even rows."""
        seen.append((len(train), len(new), y.tolist() == train.x.tolist()))
        guess = np.where(new.x.isin(y) | (new.x % 2 == 0), new.x, -1)
        truth.extend(new.x)
        return np.column_stack([guess, guess + 0.5])

    truth, x = [], np.arange(30.0)
    trials = compare({"memory": memorise}, pd.DataFrame({"x": x}), x, Plan(0.9, 5, 20, 8, 0))
    score = comparison.score("memory", trials["memory"], x)
    assert seen == [(20, 8, True)] * 5
    assert score.coverage == pytest.approx(np.mean(np.array(truth) % 2 == 0))


def test_predict_draws_a_plot(run, houses):
    save(houses, houses)
    assert run(f"{RIDGE} --plot out.svg").status == 0
    assert "90% intervals, 20 of 20 rows" in Path("out.svg").read_text(encoding="utf-8")


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "icl_cp.cli", "predict", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--target" in result.stdout
    assert imported.isdisjoint({"numpy", "pandas", "torch"})


def test_rounding_only_widens_and_only_slightly():
    rng = np.random.default_rng(0)
    ends = np.sort(rng.normal(size=(2000, 3)), axis=1)[:, [1, 0, 2]]
    results = ends * 10.0 ** rng.integers(-12, 12, (2000, 1)) + rng.choice([0, 1e9], (2000, 1))
    growth = (round_outward(results) - results)[:, 1:] * [-1, 1]
    assert (growth >= 0).all()
    assert (growth <= 2e-5 * (results[:, 2:] - results[:, 1:2])).all()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")

    def fail():
        with atomic_path(path) as temporary:
            temporary.write_text("half")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        fail()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "flags", ["--text code", "--text Code --exclude code", "--group code --exclude code"]
)
def test_codes_stay_text_in_a_typed_output(flags, run, tmp_path):
    rows = [f"{['250.10', '250.1'][i % 2]},{i * i % 7},{i % 5}" for i in range(12)]
    (tmp_path / "t.csv").write_text("\n".join(["code,x,y", *rows]))
    assert not run(f"predict t.csv t.csv --target y {flags} -o out.parquet").status
    assert pd.read_parquet(tmp_path / "out.parquet").code[:2].tolist() == ["250.10", "250.1"]
