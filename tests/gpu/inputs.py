import torch


def random_inputs(
    n=12, d=3, m=1, g=40, layers=2, heads=1, *, tasks=(), dtype=torch.float32, seed=0, gain=0.3
):
    """x, y, x_query, a sorted shared z, and dense weights."""
    generator = torch.Generator().manual_seed(seed)
    shapes = [(*tasks, n, d), (*tasks, n), (*tasks, m, d), (g,), (2, layers, heads, d + 1, d + 1)]
    x, y, x_query, z, weights = (torch.randn(s, generator=generator, dtype=dtype) for s in shapes)
    return [x, y, x_query, 2 * z.sort().values, *(gain * weights / (d + 1) ** 0.5)]
