import io
import json

import numpy as np
import pandas as pd
import pytest

from icl_cp import ICLConformalRegressor

PREDICT = "predict train.csv new.csv -t y --confidence 0.8"


@pytest.fixture
def table(run):
    """Two sites, one far noisier, and a weight. The last 6 rows are NEW."""
    rng = np.random.default_rng(0)
    x, site = rng.uniform(1, 9, 46).round(2), np.tile(["calm", "wild"], 23)
    y = (3 * x + rng.normal(size=46) * np.where(site == "calm", 0.1, 5)).round(3)
    table = pd.DataFrame({"site": site, "w": np.where(x < 5, 1.0, 3.0), "x": x, "y": y})
    unlabelled = table[:1].assign(y=np.nan, w=np.nan)  # must not shift the groups or weights
    pd.concat([unlabelled, table[:40]]).to_csv("train.csv", index=False)
    table[40:].drop(columns="y").to_csv("new.csv", index=False)
    return table


def added(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out)).iloc[:, 3:]


@pytest.mark.parametrize(
    ("flags", "columns", "peers"),
    [
        ("--group site", ["site", "w", "x"], {"groups": "site"}),
        ("--group Site --exclude site", ["w", "x"], {"groups": "site"}),
        ("--weight w", ["site", "x"], {"weights": "w"}),
        ("--group site --weight w", ["site", "x"], {"groups": "site", "weights": "w"}),
    ],
)
def test_groups_and_weights_give_the_estimators_answers(flags, columns, peers, run, table):
    train, new = table[:40], table[40:]
    old, query = ({key: rows[name] for key, name in peers.items()} for rows in (train, new))
    model = ICLConformalRegressor().fit(train[columns], train.y, **old)
    found = added(run(f"{PREDICT} {flags} --exceeds 15 --exceeds -2.5"))
    assert list(found) == ["prediction", "lower", "upper", "exceeds_15", "exceeds_-2.5"]
    expected = model.predict_interval(new[columns], 0.8, **query)
    np.testing.assert_allclose(found[["lower", "upper"]], expected, atol=1e-3)
    cdf = model.predict_cdf(new[columns], [15, -2.5], **query)
    np.testing.assert_allclose(found.iloc[:, 3:], 1 - cdf, atol=1e-7)


@pytest.mark.parametrize(("side", "outward"), [("lower", -1), ("upper", 1)])
def test_a_side_gives_only_that_bound(side, outward, run, table):
    x, groups = table.drop(columns="y"), table.site
    model = ICLConformalRegressor().fit(x[:40], table.y[:40], groups=groups[:40])
    result = run(f"{PREDICT} --side {side} --group site --plot out.svg")
    found = added(result)
    assert list(found) == ["prediction", side]
    assert "Infinite" not in result.err
    np.testing.assert_allclose(found.prediction, model.predict(x[40:]), atol=1e-3)
    growth = outward * (found[side] - model.predict_bound(x[40:], 0.8, side, groups=groups[40:]))
    assert growth.between(0, 1e-3).all()
    assert growth.max() > 0  # rounded


def test_an_unseen_group_gets_an_infinite_interval_and_one_reason(run, table):
    table.loc[42, "site"] = "Oslo"
    table[40:].drop(columns="y").to_csv("new.csv", index=False)
    result = run(f"{PREDICT} --group site --exceeds 15")
    assert np.isinf(added(result).upper).tolist() == [False, False, True, False, False, False]
    assert result.err.count("'Oslo' has none") == 1
    assert "Infinite intervals: 1 of 6, the first on line 4.\n" in result.err


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_an_unseen_group_gets_no_probability(suffix, run, table):
    table.loc[42, "site"] = "Oslo"
    table[40:].to_csv("new.csv", index=False)
    run(f"{PREDICT} --group site --exceeds 1000 -o out.{suffix}")
    read = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}[suffix]
    chances = read(f"out.{suffix}").exceeds_1000
    assert np.isnan(chances[2])
    assert (chances.drop(2) < 0.1).all()


def test_groups_match_in_any_spelling_and_are_named_as_train_has_them(run, table):
    clean = added(run(f"{PREDICT} --group site"))
    table[:40].assign(site=table.site.str.title()).to_csv("train.csv", index=False)
    assert added(run(f"{PREDICT} --group site")).equals(clean)
    result = run("evaluate train.csv -t y --group site --features gated --train-rows 12 --splits 4")
    assert "\nWild " in result.out
    assert result.err.count("Warning") == 1  # though each split lacks rows in its own way


def test_a_heavy_row_is_named_in_the_commands_terms(run, table):
    table.loc[41, "w"] = 500
    table[40:].to_csv("new.csv", index=False)
    message = run(f"{PREDICT} --weight w").err
    assert "--confidence 0.8 needs" in message
    assert "but line 3 has the weight 500" in message


def test_a_negative_weight_is_named(run, table):
    table.loc[41, "w"] = -1
    table[40:].to_csv("new.csv", index=False)
    assert "new.csv, line 3, column 'w': '-1.0' is not a weight" in run(f"{PREDICT} --weight w").err


def test_evaluate_shows_coverage_by_group(run, table):
    command = (
        "evaluate train.csv -t y --confidence 0.8 --group site --exclude site --features gated"
    )
    plain, _, by_group = methods = json.loads(run(f"{command} --json").out)["methods"]
    assert by_group["method"] == "icl by group"
    for method in methods:
        groups = pd.DataFrame(method["groups"])
        assert groups.test_rows.sum() == 20 * 8
        pooled = np.average(groups.coverage, weights=groups.test_rows)
        assert pooled == pytest.approx(method["coverage"])
    plain, by_group = (pd.DataFrame(m["groups"]).set_index("group") for m in (plain, by_group))
    assert plain.coverage["wild"] < 0.75 < by_group.coverage["wild"]
    assert by_group.median_width["calm"] < plain.median_width["calm"]
    line = next(line for line in run(command).out.splitlines() if line.startswith("wild"))
    assert line.split()[-2] == f"{by_group.coverage['wild']:.1%}"
