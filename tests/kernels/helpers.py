import torch


def last_bit_column(rows, dtype=torch.float64, seed=0):
    """Values that differ only in their last two bits, as a sum of shares does."""
    steps = torch.randint(-1, 3, (rows,), generator=torch.Generator().manual_seed(seed))
    return 1 + torch.finfo(dtype).eps * steps.to(dtype)


def rotations(x, y):
    """Each row held out in turn, as a task of its own: x, y, x_query and the true label z."""
    others = torch.stack([torch.arange(len(y)).roll(-i)[1:] for i in range(len(y))])
    return x[others], y[others], x[:, None], y[:, None, None]


def make_inputs(n, d, m=2, g=100, layers=2, heads=1, tasks=(), seed=0, weights="dense", reach=3.0):
    """float64 x, y, x_query, z, w_pv and w_kq."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    x = normal(*tasks, n + m, d)
    y = x @ normal(d) / d**0.5 + 0.5 * normal(*tasks, n + m)
    if weights == "dense":
        w_pv, w_kq = 0.4 * normal(2, layers, heads, d + 1, d + 1) / (d + 1) ** 0.5 / heads**0.5
    else:  # diag(p·I, q); the first head reads x, and the others read and write y
        pv, kq = torch.zeros(2, layers, heads, d + 1, dtype=torch.float64)
        pv[:, 0, :-1], kq[:, 0, :-1] = -0.2 * normal(layers, 1).abs() / d, 1
        pv[:, 0, -1], pv[:, 1:, -1], kq[:, 1:, -1] = -1 / d, 0.1 * normal(layers, heads - 1), 1
        w_pv, w_kq = torch.diag_embed(pv), torch.diag_embed(kq)
    z = torch.linspace(-reach, reach, g, dtype=torch.float64)
    return [x[..., :n, :], y[..., :n], x[..., n:, :], z, w_pv, w_kq]
