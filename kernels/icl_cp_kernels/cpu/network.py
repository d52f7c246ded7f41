"""From pairs of a query and a candidate, through either form of the network, to residuals."""

from collections.abc import Callable

from .context import Context, frame
from .lanes import WIDTH, fma, kernel, load, splat, store
from .matrices import Array, scratch

# (values, context, queries, g): given g centred candidates in values[k, -1], put the network's
# output c for queries[k] in values[k, :d+1].
Network = Callable[[Array, Context, Array, int], None]


def residuals(network: Network, context: Context, queries: Array, z: Array, side: int) -> Array:
    """[queries, d+3, g padded] at centred candidates z, [1 or queries, g]: β, and then r_N.

    Token i's residual is β·(t_i, 1). All are negated for the side −1.
    """
    size, g = context.tokens.shape[2] + 1, z.shape[1]
    values, _ = scratch(context.tokens.dtype, (len(queries), size, g), (WIDTH,))
    values[:, -1, :g] = z
    network(values, context, queries, g)
    _to_residuals(values, context, queries, -1.0 if side < 0 else 1.0)
    return values


@kernel
def _to_residuals(values: Array, context: Context, queries: Array, sign: float) -> None:
    d = context.queries.shape[1]
    for k, query in enumerate(queries):
        beta, task = values[k], query // context.m
        for at in range(0, beta.shape[1], WIDTH):
            # r_N takes the same steps as a token's residual, so that a copy ties exactly.
            intercept = own = splat(beta, 0)
            for j in range(d + 1):
                last = splat(beta, context.queries[query, j]) if j < d else load(beta, d + 2, at)
                offset, deviation = frame(context, task, j, last)
                # The residual is y + c·(x, 0) for a probe, and y − c·(x, y) for a token.
                c = load(beta, j, at) * (int(j < d) if context.probe else -1)
                slope = (c + int(j == d)) * sign / deviation
                intercept, own = fma(slope, offset, intercept), fma(slope, last, own)
                store(beta, j, at, slope)
            own = own + intercept
            store(beta, d + 1, at, intercept)
            store(beta, d + 2, at, own + own * 0)  # an overflow becomes NaN, which keeps z
