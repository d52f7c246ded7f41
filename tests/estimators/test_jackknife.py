import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import LeaveOneOut
from sklearn.preprocessing import StandardScaler

from icl_cp.ridge.jackknife import PENALTIES, jackknife_plus


def table(n, d, m):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n + m, d))
    y = 50 + x[:n, :3].sum(axis=1) + rng.normal(size=n)
    x = 7 + x * 10.0 ** rng.integers(-3, 4, d)
    x[:, -1] = 0.1
    return x[:n], y, x[n:]


@pytest.mark.parametrize(("n", "d", "level"), [(29, 5, 0.9), (44, 70, 0.75)])
def test_the_closed_form_gives_mapies_refitted_intervals(n, d, level):
    mapie = pytest.importorskip("mapie.regression")
    x, y, x_new = table(n, d, 8)
    scale = StandardScaler().fit(x).transform
    ridge = Ridge(RidgeCV(PENALTIES).fit(scale(x), y).alpha_)
    peer = mapie.CrossConformalRegressor(ridge, level, method="plus", cv=LeaveOneOut())
    _, expected = peer.fit_conformalize(scale(x), y).predict_interval(scale(x_new))
    np.testing.assert_allclose(jackknife_plus(x, y, x_new, level), expected[..., 0], rtol=1e-9)


def test_too_few_rows_give_the_whole_line():
    assert jackknife_plus(*table(8, 4, 2), 0.9).tolist() == [[-np.inf, np.inf]] * 2
    assert np.isfinite(jackknife_plus(*table(9, 4, 2), 0.9)).all()


def test_a_long_table_is_taken_in_chunks():
    x, y, x_new = table(20_000, 4, 1_500)
    tracemalloc.start()
    intervals = jackknife_plus(x, y, x_new, 0.9)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(x) * len(x_new)
    np.testing.assert_allclose(intervals[::299], jackknife_plus(x, y, x_new[::299], 0.9))
