"""An any-size checkpoint stores neither its features nor its limits, so these pin what it means."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_cp import ICLConformalRegressor

# Two queries' (prediction, lower, upper) under release 0.1.0, by features, rows and columns. The
# widths reach each layout of the smooth features. Never regenerate these, or the stored files.
RELEASED = {
    ("linear", 20, 3): [[-1.99615, -4.27281, -0.20024], [1.74215, -0.14532, 3.49782]],
    ("linear", 300, 8): [[0.88002, -0.81332, 2.58005], [-1.95523, -3.68136, -0.22589]],
    ("linear", 40, 60): [[1.28197, -1.54435, 3.92052], [2.23987, -1.70236, 5.48109]],
    ("smooth", 20, 3): [[-1.37186, -3.68164, 0.50956], [1.98783, -0.03478, 3.73376]],
    ("smooth", 300, 8): [[0.49889, -0.6828, 1.6521], [-1.9582, -3.17118, -0.76352]],
    ("smooth", 60, 25): [[-1.44107, -3.76813, 1.28792], [2.91085, 1.20794, 4.39792]],
    ("smooth", 60, 45): [[-1.16921, -3.76328, 1.51492], [4.72659, 2.49546, 6.84501]],
    ("smooth", 40, 260): [[0.50462, -3.22137, 4.44602], [0.88481, -2.51012, 4.38719]],
}


def table(n, d):
    """From a formula, since a random generator's stream may change between NumPy's releases."""
    row, column = np.ogrid[1 : n + 3, 1 : d + 1]
    x = np.sin(row * np.sqrt(column + 1.0) + row**2 * 0.37 * column)
    y = 3 * x[:, 0] + 2 * x[:, 1] ** 2 + np.cos(7.3 * row[:, 0] ** 2)
    return x[:n], y[:n], x[n:]


@pytest.mark.parametrize(("features", "n", "d"), RELEASED)
def test_a_stored_checkpoint_gives_its_released_intervals(features, n, d):
    x, y, new = table(n, d)
    path = Path(__file__).with_name(f"version-1-{features}.safetensors")
    model = ICLConformalRegressor(path, features=features).fit(x, y)
    expected = np.array(RELEASED[features, n, d])
    # The search places an end to 4e-4 of its distance from the prediction.
    search_error = 4e-4 * np.abs(expected - expected[:, :1]).max()
    found = np.column_stack(model.predict_with_interval(new))
    assert_allclose(found, expected, rtol=0, atol=search_error)


# The same for the gated learner as first stored, on skewed columns and labels.
GATED = {
    (20, 3): [[0.7391, 0.305423, 1.084361], [1.596352, 0.80739, 2.637204]],
    (300, 8): [[1.042572, 0.748001, 1.34423], [0.772738, 0.538342, 1.061517]],
    (40, 260): [[1.462704, 0.347918, 2.753963], [1.553082, 0.403647, 2.865738]],
    (800, 4): [[1.638657, 1.222627, 2.089226], [2.440402, 1.831996, 3.10226]],
}


@pytest.mark.parametrize(("n", "d"), GATED)
def test_a_stored_gated_checkpoint_gives_its_first_intervals(n, d):
    x, y, new = table(n, d)
    model = ICLConformalRegressor(Path(__file__).with_name("version-1-gated.safetensors"))
    found = model.fit(np.exp(2 * x), np.exp(y / 4)).predict_with_interval(np.exp(2 * new))
    assert_allclose(np.column_stack(found), GATED[n, d], rtol=0, atol=1e-5)
