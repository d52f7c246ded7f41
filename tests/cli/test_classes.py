import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from icl_cp import ICLConformalClassifier

PREDICT = "predict train.csv new.csv -t y --confidence 0.8"
NAMES = np.array(["Adelie", "Chinstrap, 2.5", "Gentoo"])


@pytest.fixture
def table(run):
    """Three classes that overlap, at two sites. The last 12 rows are NEW."""
    rng = np.random.default_rng(0)
    codes = np.arange(51) % 3
    x, site = (codes + 0.5 * rng.normal(size=51)).round(2), np.resize(["east", "west"], 51)
    table = pd.DataFrame({"site": site, "w": np.where(x < 1, 1.0, 2.0), "x": x, "y": NAMES[codes]})
    save(table)
    return table


def save(table):
    unlabelled = table[:1].assign(y=None)  # must not shift the spellings, groups or weights
    pd.concat([unlabelled, table[:39]]).to_csv("train.csv", index=False)
    table[39:].drop(columns="y").to_csv("new.csv", index=False)


def added(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out), keep_default_na=False, dtype=str).iloc[:, 3:]


@pytest.mark.parametrize("flags", ["", "--group site --weight w"])
def test_a_text_target_gets_the_classifiers_sets(run, table, flags):
    x = table[["site", "x"] if flags else ["site", "w", "x"]]
    peers = {"groups": table["site"], "weights": table["w"]} if flags else {}
    old, new = ({k: v[rows] for k, v in peers.items()} for rows in (slice(39), slice(39, None)))
    model = ICLConformalClassifier().fit(x[:39], table["y"][:39], **old)
    likeliest, kept = model.predict(x[39:], 0.8, **new)
    assert len(set(kept.sum(1))) > 1
    assert added(run(f"{PREDICT} {flags}")).to_dict("list") == {
        "prediction": likeliest.tolist(),
        "set": [" | ".join(NAMES[row]) for row in kept],
        "set_size": [str(size) for size in kept.sum(1)],
    }


def test_spellings_of_one_class_are_merged(run, table):
    clean = run(PREDICT).out
    table.loc[3:20, "y"] = " " + table["y"].str.upper()
    save(table)
    assert run(PREDICT).out == clean


def test_numbers_are_classes_only_if_passed_to_text(run, table):
    save(table.assign(y=np.resize(["007", "10", "2.5"], 51)))
    assert list(added(run(PREDICT))) == ["prediction", "lower", "upper"]
    assert set(added(run(f"{PREDICT} --text y"))["prediction"]) == {"007", "10", "2.5"}


def test_other_stands_for_the_classes_that_training_lacks(run, table):
    assert "(other)" not in run(PREDICT).out
    table.loc[:7, "y"] = list("stuvwxyz")
    save(table)
    result = run(PREDICT)
    assert added(result)["set"].str.endswith(" | (other)").all()
    assert "Sets with (other): 12 of 12, the first on line 2." in result.err


def test_an_unseen_group_is_the_only_reason_given_for_other(run, table):
    table.loc[40, "site"] = "north"
    save(table)
    assert "(other): 1 of 12, the first on line 3.\n" in run(f"{PREDICT} --group site").err


@pytest.mark.parametrize("labels", [["0", "1"], ["1", "2", "3", "4 or more"]])
def test_classes_that_look_like_numbers_get_a_pointer_to_text(run, table, labels):
    save(table.assign(y=np.resize(labels, 51)))
    assert "to --text." in run(PREDICT).err
    assert "--text" not in run(f"{PREDICT} --text y").err


def test_numbers_that_are_read_as_classes_get_a_pointer_to_missing(run, table):
    assert "--missing" not in run(PREDICT).err
    save(table.assign(y=table.x.astype(str).where(table.index % 3 == 0, "pending")))
    assert "name these with --missing: 'pending'." in run(PREDICT).err
    assert "lower" in added(run(f"{PREDICT} --missing pending"))


def test_empty_sets_are_counted(run, table):
    result = run("predict train.csv new.csv -t y --confidence 0.3")
    empty = added(result).query("set_size == '0'")
    assert set(empty["set"]) == {""}
    assert f"Empty sets: {len(empty)} of 12" in result.err


def test_classes_stay_text_in_every_format(run, table):
    save(table.assign(y=np.resize(["=1+1", "@a", "b\x07c"], 51)))
    assert set(added(run(PREDICT))["prediction"]) == {"'=1+1", "'@a", "b c"}
    for suffix in ("xlsx", "parquet"):
        assert run(f"{PREDICT} -o out.{suffix}").status == 0
    cells = openpyxl.load_workbook("out.xlsx").active["D"][1:]
    assert {cell.data_type for cell in cells} == {"s"}
    assert [cell.value for cell in cells] == pd.read_parquet("out.parquet")["prediction"].tolist()
    assert {cell.value for cell in cells} == {"=1+1", "@a", "b c"}


@pytest.mark.parametrize(
    "flag", ["--side upper", "--exceeds 0", "--plot a.png", "--method ridge", "--features linear"]
)
def test_options_for_numbers_are_refused(run, table, flag):
    result = run(f"{PREDICT} {flag}")
    assert result.status == 1
    assert f"'y' is read as classes, so leave out {flag.split()[0]}" in result.err


def test_evaluate(run, table):
    command = "evaluate train.csv -t y --confidence 0.8 --splits 6 --group site"
    (record,) = json.loads(run(f"{command} --json").out)["methods"]
    assert record["coverage_lower"] < 0.8 < record["coverage_upper"]
    assert record["accuracy"] > 0.5
    assert {one["class"] for one in record["classes"]} == set(NAMES)
    for key in ("classes", "groups"):
        parts = pd.DataFrame(record[key])
        assert parts["test_rows"].sum() == 6 * 8
        for field in ("coverage", "mean_size"):
            assert parts["test_rows"] @ parts[field] / 48 == pytest.approx(record[field])
    text = run(command).out
    assert text.startswith("80% sets for 'y'")
    assert all(word in text for word in (f"{record['coverage']:.1%}", "Gentoo", "west"))


def test_evaluate_counts_other_as_covering_an_unseen_class(run, table):
    save(table.assign(y=[f"kind {letter}" for letter in map(chr, range(0x4E00, 0x4E00 + 51))]))
    (record,) = json.loads(run("evaluate train.csv -t y --splits 2 --json").out)["methods"]
    assert (record["coverage"], record["accuracy"], record["mean_size"]) == (1, 0, 32)
