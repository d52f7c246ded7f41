"""The bordered scores of classes, against the reference on all N tokens."""

import numpy as np
import pytest
import torch

from icl_cp_kernels.gated import class_heads, classes, classes_reference, heads
from icl_cp_kernels.gated.classes import class_masses


def draw(n, d, count, queries=3):
    """Classes that depend on skewed columns. The last has one row, and two rows are the same."""
    rng = np.random.default_rng(n + d)
    x = rng.normal(size=(n + queries, d))
    y = (x[:n] @ rng.normal(size=d) + 0.3 * rng.normal(size=n)).argsort().argsort()
    y = y * (count - 1) // n
    y[2] = count - 1
    x[1], y[1], x[-1] = x[0], y[0], x[3]
    x[:, 0] = np.exp(2 * x[:, 0])
    return torch.tensor(x[:n]), torch.tensor(y), torch.tensor(x[n:])


def check_parity(x, y, x_query, weights):
    masses, scores = class_masses(x, y, x_query, weights=weights)
    for row, query in enumerate(x_query):
        for label in range(masses.shape[1]):  # the last is unseen
            labels = torch.cat([y, torch.tensor([label])])
            expected = classes_reference.scores(torch.vstack([x, query]), labels)
            others, own = expected[:-1], expected[-1]
            if label < scores.shape[1]:
                assert scores[row, label].item() == pytest.approx(own.item(), abs=1e-7)
            if own.isfinite():
                own = own - heads.TIE * (1 + own.abs())
            assert masses[row, label] == weights[others < own].sum()


@pytest.mark.parametrize("shape", [(30, 4, 4), (25, 1, 3), (12, 20, 3), (9, 2, 2), (24, 3, 7)])
def test_parity(shape):
    x, y, x_query = draw(*shape)
    check_parity(x, y, x_query, torch.arange(len(y)).double() % 3)


@pytest.mark.parametrize("shape", [(47, 3, 17), (48, 3, 16)])
def test_parity_where_tokens_and_classes_fill_their_lanes(shape):
    x, y, x_query = draw(*shape, queries=2)
    check_parity(x, y, x_query, torch.arange(len(y)).double())


def test_parity_among_many_classes():
    x, y, x_query = draw(130, 3, 34, queries=1)
    check_parity(x, y, x_query, torch.arange(130).double())


@pytest.mark.parametrize("shape", [(20, 130, 3), (128, 2, 2), (128, 40, 3)])
def test_parity_where_the_plain_kernel_competes(monkeypatch, shape):
    x, y, x_query = draw(*shape, queries=2)
    check_parity(x, y, x_query, torch.ones(len(y)).double())
    for log_odds in (-100.0, 100.0):  # so that each kernel wins
        monkeypatch.setattr(class_heads, "_PLAIN_LOG_ODDS", log_odds)
        check_parity(x, y, x_query[:1], torch.ones(len(y)).double())


@pytest.mark.parametrize(
    "shape", [(16, 1, 6), (17, 2, 6), (18, 3, 6), (19, 1, 6), (20, 2, 6), (25, 1, 6)]
)
def test_the_bounds_settle_no_comparison_wrongly(shape):
    """Few rows in each class, so a candidate moves the other logits a long way."""
    x, y, x_query = draw(*shape, queries=12)
    check_parity(x, y, x_query, 2.0 ** torch.arange(len(y)).double())


def test_parity_in_the_form_for_long_tables(monkeypatch):
    exact_kernel = class_heads.bases_for(31, 3)[0].smooth
    monkeypatch.setattr(heads, "EXACT_TOKENS", 10)
    assert class_heads.bases_for(31, 3)[0].smooth != exact_kernel
    check_parity(*draw(30, 3, 3, queries=2), torch.ones(30).double())


def test_parity_when_a_column_gives_the_class_away():
    x, y, x_query = draw(30, 2, 3)
    x[:, 1], x_query[:, 1] = y == 1, torch.tensor([0, 1, 1])
    check_parity(x, y, x_query, torch.ones(30).double())


def test_groups_are_weights_of_zero_and_one():
    x, y, x_query = draw(30, 3, 4)
    old, new, weights = torch.arange(30) % 2, torch.tensor([1, -1, 0]), torch.arange(30).double()
    masses = class_masses(x, y, x_query, weights=weights, groups=(old, new)).masses
    for row, group in enumerate(new):
        alone = class_masses(x, y, x_query, weights=weights * (old == group)).masses
        assert masses[row].equal(alone[row])


@pytest.mark.parametrize("elements", [1, 500, 5_000])
def test_the_size_of_the_working_arrays_changes_nothing(monkeypatch, elements):
    arguments = draw(40, 3, 5, queries=30)
    whole = class_masses(*arguments)
    monkeypatch.setattr(classes, "_WEIGHTS", elements)
    torch.testing.assert_close(class_masses(*arguments), whole)


def test_threads_change_nothing(pool_submissions):
    arguments = draw(40, 3, 5, queries=30)
    threaded = class_masses(*arguments)
    assert pool_submissions
    torch.set_num_threads(1)
    torch.testing.assert_close(threaded, class_masses(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize("y", [[0, 2, 2], [0, -1, 1], [0.0, 1.0, 1.0], [0, 1, 10**12]])
def test_classes_must_be_numbered_from_zero(y):
    with pytest.raises(ValueError, match="every class from 0"):
        class_masses(torch.eye(3), torch.tensor(y), torch.eye(3))
