import pytest
import torch

from icl_cp.anysize import smooth_feature_count, smooth_features


def table(rows, d):
    x = torch.randn(rows, d, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    x[:, 0] = x[:, 0].round()  # ties
    return x


def kernel(x):
    """The features' inner products, which are all that the network sees of them."""
    features = smooth_features(x[:-1], x[-1:])[0]
    return features @ features.T


@pytest.mark.parametrize("d", [1, 2, 10, 21, 22, 39, 250, 251, 500])
def test_features_are_centred_with_total_variance_one_and_few(d):
    x = table(12, d)
    features = smooth_features(x[:9], x[9:])
    assert features.shape == (3, 10, smooth_feature_count(d))
    assert d <= features.shape[-1] <= 500
    assert features.mean(1).abs().max() < 1e-14
    torch.testing.assert_close(features.square().mean(1).sum(1), torch.ones(3).double())


def test_the_query_is_treated_like_any_other_row():
    x = table(15, 4)
    for shift in range(15):
        turned = x.roll(shift, 0)
        torch.testing.assert_close(
            smooth_features(turned[:-1], turned[-1:]),
            smooth_features(x[:-1], x[-1:]).roll(shift, 1),
        )


@pytest.mark.parametrize("d", [4, 30])
def test_units_signs_offsets_and_column_order_do_not_matter(d):
    x = table(15, d)
    units = torch.logspace(-150, 150, d, dtype=torch.float64) * (-1) ** torch.arange(d)
    torch.testing.assert_close(kernel(((x + 1e3) * units).roll(1, 1)), kernel(x))


def test_other_queries_do_not_matter():
    x = table(15, 3)
    x[-1] = 1e12
    torch.testing.assert_close(
        smooth_features(x[:10], x[10:])[:1], smooth_features(x[:10], x[10:11])
    )


def test_constant_columns_give_zeros():
    x = torch.full((8, 3), 0.1)
    assert not smooth_features(x[:7], x[7:]).any()


def test_no_queries():
    x = table(5, 3)
    assert smooth_features(x, x[:0]).shape == (0, 6, smooth_feature_count(3))


def test_mismatched_columns_are_refused():
    with pytest.raises(ValueError, match=r"\[5, 3\] and \[1, 2\]"):
        smooth_features(table(5, 3), table(1, 2))
