"""A learner that gives only scores, and the fused routes against that generic route."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from icl_cp import ICLConformalRegressor, RidgeConformalRegressor
from icl_cp.learners import CountingLearner, GenericRoute, Limits

from .common import each_of, holds, rotation, run_page, table


@pytest.fixture(scope="module")
def attention():
    """The learner of docs/learners.md, after running all of that page."""
    return run_page("learners.md")["SoftmaxAttention"]()


def scoring(scores, **members):
    return ICLConformalRegressor(SimpleNamespace(scores=scores, **members))


def ridge_scores(x, labels):
    x, labels = x - x.mean(0), labels - labels.mean(1, keepdim=True)
    hat = x @ torch.linalg.solve(x.T @ x + torch.eye(x.shape[1]), x.T)
    return (labels - labels @ hat).abs()


def test_the_documented_learner_passes_the_rotation_test(attention):
    x, y, _ = table(20, d=2)
    assert rotation(lambda: ICLConformalRegressor(attention), x, y) == (18, 18)


def test_duplicate_rows_tie(attention):
    x, y, _ = table(4, d=2)
    x, y = np.tile(x, (5, 1)), np.tile(y, 5)
    for row in range(20):
        model = ICLConformalRegressor(attention).fit(np.delete(x, row, 0), np.delete(y, row))
        assert model.p_values(x[[row]], y[[row]]).item() in (0.25, 0.5, 0.75, 1)


@pytest.mark.parametrize(("noise", "far"), [(1, 1), (1e-4, 1), (1, 12)])
def test_the_search_finds_the_sets_of_exact_ridge(noise, far):
    x, y, new = table(15, m=12)
    x, y, new = 1e3 * x, x[:, 0] + noise * y**2, 1e3 * far * new
    found, exact = (m.fit(x, y) for m in (scoring(ridge_scores), RidgeConformalRegressor()))
    assert_allclose(found.predict(new), exact.predict(new), atol=1e-7)
    levels = [0.5, 0.9]
    for ours, theirs in zip(*(m.predict_set(new, levels) for m in (found, exact)), strict=True):
        for pieces, expected in zip(ours, theirs, strict=True):
            assert_allclose(pieces, expected, rtol=1e-5, atol=1e-5 * noise)
            assert holds(pieces, (expected + np.array([1, -1]) * 1e-8).ravel()).all()


def test_a_narrow_piece_between_two_candidates_is_found():
    def two_modes(x, labels):
        return torch.minimum(labels.abs(), 0.005 + (labels - 7.3).abs())

    y = np.append(np.linspace(-0.01, 0.01, 37), [-20, 30])
    (pieces,) = scoring(two_modes).fit(table(39)[0], y).predict_set(table(39)[2][:1])
    assert_allclose(pieces, [[-0.01, 0.01], [7.295, 7.305]], atol=2e-5)


def test_a_jump_at_zero_gives_an_end_of_exactly_zero():
    def no_negatives(x, labels):
        return torch.where(labels < 0, torch.inf, (labels - 1).abs())

    x, y, new = table(30)
    assert_array_equal(scoring(no_negatives).fit(x, 3 + y**2).predict_interval(new)[:, 0], 0)


def test_nan_scores_keep_the_candidate():
    x, y, new = table(30)
    model = scoring(lambda x, labels: (9 - labels).sqrt().neg()).fit(x, y)
    assert_array_equal(model.p_values(new[:1], [8.9, 9.1]), [[1 / 31, 1]])
    assert_allclose(model.predict_set(new[:1])[0][1], [9, np.inf], rtol=1e-5)


def test_constant_labels_give_a_point():
    x, _, new = table(30)
    model = scoring(lambda x, labels: (labels - labels.median()).abs()).fit(x, np.full(30, 0.1))
    assert_array_equal(np.column_stack(model.predict_with_interval(new)), 0.1)


@each_of("linear", "smooth")
def test_a_fused_route_matches_the_generic_one(make):
    x, y, new = table(25, d=2, m=3)
    fused = make().fit(x, y)
    assert isinstance(fused.learner_, CountingLearner)
    generic = ICLConformalRegressor(GenericRoute(fused.learner_)).fit(x, y)
    found, expected = (np.column_stack(m.predict_with_interval(new)) for m in (fused, generic))
    assert_allclose(found, expected, atol=4e-4 * np.ptp(expected, axis=1).max())


@each_of("linear", "smooth")
def test_a_fused_route_answers_every_question_as_the_generic_one_does(make):
    x, y, new = table(40, d=2, m=3)
    old = {"groups": np.arange(40) % 2, "weights": np.exp(x[:, 0] / 2)}
    own = {"groups": [1, 0, 1], "weights": np.exp(new[:, 0] / 2)}
    fused = make().fit(x, y, **old)
    generic = ICLConformalRegressor(GenericRoute(fused.learner_)).fit(x, y, **old)

    def answers(model):
        bounds = [model.predict_bound(new, 0.7, side, **own) for side in ("lower", "upper")]
        ends = np.column_stack([model.predict_interval(new, 0.7, **own), *bounds])
        return ends, np.hstack([model.predict_cdf(new, y, **own), model.p_values(new, y, **own)])

    (ends, shares), (expected_ends, expected_shares) = answers(fused), answers(generic)
    assert np.isfinite(ends).all()
    assert_allclose(ends, expected_ends, atol=4e-4 * np.ptp(expected_ends, axis=1).max())
    assert_allclose(shares, expected_shares, rtol=1e-12)


def test_a_counting_learner_chooses_its_chunks():
    route, sizes = GenericRoute(SimpleNamespace(scores=ridge_scores)), []

    def mass_below(x, y, x_query, z, count):
        sizes.append(len(x_query))
        return route.mass_below(x, y, x_query, z, count)

    x, y, new = table(30)
    own = {"mass_below": mass_below, "sets_within": route.sets_within}
    model = scoring(ridge_scores, **own, chunk_queries=lambda n, d: 3)
    model.fit(x, y).p_values(new, [0.0])
    assert sizes == [3, 2]


def test_a_learner_sets_its_own_limits():
    model = scoring(ridge_scores, limits=Limits({20: 600, 50: 3}))
    assert model.fit(*table(20, d=600)[:2]).n_features_in_ == 600
    with pytest.raises(ValueError, match="4 columns, and the limit is 3 for more than 20 training"):
        model.fit(*table(21, d=4)[:2])
    with pytest.raises(ValueError, match="51 training rows, and the limit is 50"):
        model.fit(*table(51)[:2])


@pytest.mark.parametrize(
    ("scores", "error", "message"),
    [
        (lambda x, labels: labels.float(), TypeError, "float64 tensor, not torch.float32"),
        (lambda x, labels: labels[:, 1:], ValueError, r"shape, \[1, 31\], not \[1, 30\]"),
    ],
)
def test_malformed_scores_are_named(scores, error, message):
    x, y, new = table(30)
    with pytest.raises(error, match=message):
        scoring(scores).fit(x, y).p_values(new, [0.0])


def test_a_learner_takes_no_named_features(attention):
    with pytest.raises(ValueError, match="brings its own features"):
        ICLConformalRegressor(attention, features="smooth").fit(*table(20)[:2])
