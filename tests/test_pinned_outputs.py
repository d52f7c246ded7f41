"""Outputs of every learner, prediction mode and kernel, which a refactoring must not change.

A change that is meant to move results rewrites pinned_outputs.json with
`python -m tests.test_pinned_outputs`, and says in CHANGELOG.md which results it moves.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import icl_cp
from icl_cp_kernels import gated_ranks, gated_sets, lsa_ranks, lsa_sets

PINNED_PATH = Path(__file__).with_name("pinned_outputs.json")
QUERY_COUNT = 3
# The LSA's search places an end to 4e-4 of its distance from the prediction.
SEARCH_TOLERANCE = 4e-4


def make_table(n, d):
    """From a formula, since a random generator's stream may change between NumPy's releases."""
    row, column = np.ogrid[1 : n + QUERY_COUNT + 1, 1 : d + 1]
    x = np.sin(row * np.sqrt(column + 1.0) + row**2 * 0.37 * column)
    y = np.exp((3 * x[:, 0] + 2 * x[:, 1] ** 2 + np.cos(7.3 * row[:, 0] ** 2)) / 4)
    x[:, 0] = np.exp(2 * x[:, 0])
    return x[:n], y[:n], x[n:]


def make_extras(n):
    """The `groups` or `weights` of n rows."""
    return {"groups": np.arange(n) % 2, "weights": 1 + np.arange(n) % 3 / 2}


def run_regressor(features):
    x, y, x_new = make_table(40, 4)
    model = icl_cp.ICLConformalRegressor(features=features).fit(x, y)
    candidates = [0.6, 1.1, 2.3]
    outputs = {
        "prediction": model.predict(x_new),
        "intervals": model.predict_interval(x_new, [0.5, 0.9]),
        "upper": model.predict_bound(x_new, 0.8, "upper"),
        "lower": model.predict_bound(x_new, 0.8, "lower"),
        "p_values": model.p_values(x_new, candidates),
        "cdf": model.predict_cdf(x_new, candidates),
    }
    for name, values in make_extras(len(y)).items():
        model.fit(x, y, **{name: values})
        outputs[name] = model.predict_interval(x_new, 0.8, **{name: values[:QUERY_COUNT]})
    return outputs


def run_ridge(estimator):
    x, y, x_new = make_table(40, 4)
    prediction, intervals = estimator().fit(x, y).predict_with_interval(x_new, [0.5, 0.8])
    return {"prediction": prediction, "intervals": intervals}


def run_classifier(n, d):
    x, y, x_new = make_table(n, d)
    classes = np.digitize(y + 0.5 * np.sin(11.0 * np.arange(n) ** 2), [0.9, 1.7])
    model = icl_cp.ICLConformalClassifier().fit(x, classes)
    outputs = {"classes": model.predict(x_new), "p_values": model.p_values(x_new)}
    for name, values in make_extras(n).items():
        model.fit(x, classes, **{name: values})
        outputs[name] = model.p_values(x_new, **{name: values[:QUERY_COUNT]})
    return outputs


def run_lsa_kernels():
    x, y, x_query = map(torch.tensor, make_table(40, 4))
    weights = 0.1 * torch.arange(200.0).double().square().sin().view(2, 2, 2, 5, 5)
    z = torch.linspace(-1, 4, 23).double()
    return {
        "probe": lsa_ranks(x, y, x_query, z, *weights),
        "token": lsa_ranks(x, y, x_query, z, *weights, readout="token", standardize=True),
        **lsa_sets(x, y, x_query, *weights, [20, 37])._asdict(),
    }


def run_gated_kernels():
    x, y, x_query = map(torch.tensor, make_table(40, 4))
    z = torch.linspace(-1, 4, 23).double()
    return {
        **{side: gated_ranks(x, y, x_query, z, side=side) for side in ("both", "upper", "lower")},
        **{f"set_{k}": v for k, v in gated_sets(x, y, x_query, [20, 37])._asdict().items()},
    }


# Each case's function and relative tolerance.
CASES = {
    "gated": (partial(run_regressor, "gated"), 1e-6),
    "linear": (partial(run_regressor, "linear"), SEARCH_TOLERANCE),
    "smooth": (partial(run_regressor, "smooth"), SEARCH_TOLERANCE),
    "ridge": (partial(run_ridge, icl_cp.RidgeConformalRegressor), 1e-9),
    "split ridge": (partial(run_ridge, icl_cp.SplitRidgeConformalRegressor), 1e-9),
    "classifier": (partial(run_classifier, 40, 4), 1e-9),
    "classifier with two kernels": (partial(run_classifier, 200, 6), 1e-9),
    "classifier with Fourier features": (partial(run_classifier, 800, 4), 1e-9),
    "lsa kernels": (run_lsa_kernels, SEARCH_TOLERANCE),
    "gated kernels": (run_gated_kernels, 1e-6),
}


@pytest.mark.parametrize("case", CASES)
def test_outputs_match_pinned_values(case):
    run_case, tolerance = CASES[case]
    outputs, expected = run_case(), json.loads(PINNED_PATH.read_text(encoding="utf-8"))[case]
    assert outputs.keys() == expected.keys()
    for name, values in expected.items():
        absolute = tolerance * np.abs(values).max()
        assert_allclose(np.ravel(outputs[name]), values, rtol=0, atol=absolute, err_msg=name)


if __name__ == "__main__":
    blocks = []
    for case, (run_case, _) in CASES.items():
        lines = [f'  "{k}": {json.dumps(np.ravel(v).tolist())}' for k, v in run_case().items()]
        blocks.append(f' "{case}": {{\n' + ",\n".join(lines) + "\n }")
    PINNED_PATH.write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")
