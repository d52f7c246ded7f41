"""Device code: count at the nodes of a record, when those are the candidates themselves."""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked"

import triton
import triton.language as tl

from .blocks import load_blocks, multiply, transpose
from .layout import MIN_MARGIN, NODES, QUERY_LABEL, QUERY_RESIDUAL, SHIFT, SLOPES
from .standardization import compute_threshold


@triton.jit
def count_at_nodes(
    record_ptr, node_count, tokens_ptr, n, probe, sides,
    SIZE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Return #{i ≤ n : R_i < R_N}, [NODES], of which the first `node_count` are meaningful.

    A NaN on either side is not counted.
    """
    node = tl.minimum(tl.arange(0, NODES), node_count - 1)
    slopes = transpose(load_blocks(record_ptr + SLOPES, (node,), sides, 1, SIZE))
    shift = tl.load(record_ptr + SHIFT * NODES + node)
    query_residual = tl.load(record_ptr + QUERY_RESIDUAL * NODES + node)
    query_label = tl.load(record_ptr + QUERY_LABEL * NODES + node)
    min_margin = tl.load(record_ptr + MIN_MARGIN * NODES + node)
    threshold = compute_threshold(query_residual, query_label, min_margin, probe)
    counts = tl.full((1, BLOCK, NODES), 0, tl.int32)
    remaining = n
    while remaining > 0:
        tokens = load_blocks(tokens_ptr, (tl.arange(0, BLOCK),), sides, 1, SIZE)
        residuals = multiply(tokens, slopes)[0][0] - shift[None, None, :]
        counts += (tl.abs(residuals) < threshold[None, None, :]).to(tl.int32)
        tokens_ptr += BLOCK * SIZE
        remaining -= BLOCK
    return tl.sum(tl.sum(counts, 1), 0)
