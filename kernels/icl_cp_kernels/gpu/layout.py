"""How candidates are partitioned, and the buffers that pass between the kernels.

A *segment* is up to SEGMENT consecutive candidates of one query, and a *part* is up to PART
consecutive candidates of a segment. A *subinterval* is a run of candidates for which the network
runs at NODES nodes: a whole segment or a part, at Chebyshev nodes over its range of positions, or
else NODES candidates at their own positions.

A token has SIZE rows: the d inputs, the label, then zeros. u is a context token, centred and
divided by its largest magnitude in the rows that are standardised (standardization.py).

    statistics  float64 [tasks, STATISTIC_COUNT, SIZE]
    tokens      [tasks, n padded to TOKEN_PADDING, SIZE]: u, then NaN, which is never counted
    gram        [tasks, SIZE, SIZE]: Σ u uᵀ/N
    weights     [WEIGHT_CHECK_COUNT], each NaN if some weight is not finite and else 0; then
                [layers · heads, 2, SIZE, SIZE]: W_pv and W_kq
    segments    for each segment, a preamble [PREAMBLE_ROWS, SIZE], then a record for each part

A part's record holds the subinterval that starts there: vectors [NODE_VECTOR_COUNT, NODES], and
then slopes [NODES, SIZE]. At a node, a context token's residual is slopes·u − SHIFT, and the
query's is QUERY_RESIDUAL, plus QUERY_LABEL for a probe read-out. In an interpolated subinterval,
the slopes, SHIFT and QUERY_RESIDUAL are then replaced by their Chebyshev series.
"""

# Triton gives annotations a meaning of its own.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked"

import triton
import triton.language as tl

from . import settings

SEGMENT = tl.constexpr(settings.SEGMENT)
PART = tl.constexpr(settings.PART)
NODES = tl.constexpr(settings.NODES)
TILE = tl.constexpr(settings.TILE)
TOKEN_PADDING = tl.constexpr(128)
WEIGHT_CHECK_COUNT = tl.constexpr(32)  # at least the tiles of the largest matrix

# Rows of `statistics`. A row that is not standardised has ORIGIN 0, and is not centred.
ORIGIN, MEAN, MAX_ABS, STATISTIC_COUNT = map(tl.constexpr, range(4))
# A segment's preamble. The query's row maps are a, b and q of standardization.py, Σu/N and max |u|.
# COORDINATES holds the Chebyshev nodes in [−1, 1].
MAP_SCALE, MAP_SHIFT, MAP_QUERY, ROW_MEAN, ROW_MAX_ABS, COORDINATES, SCALARS, PREAMBLE_ROWS = map(
    tl.constexpr, range(8)
)
# Entries of SCALARS: NaN if the query, the context or the weights are not finite, else 0; and 1/N.
INPUT_CHECK, INVERSE_COUNT = map(tl.constexpr, range(2))
# A record's vectors. BOUND bounds every residual at a node, and MIN_MARGIN is for ties.
HEADER, SHIFT, QUERY_RESIDUAL, QUERY_LABEL, BOUND, MIN_MARGIN, NODE_VECTOR_COUNT = map(
    tl.constexpr, range(7)
)
SLOPES = tl.constexpr(NODE_VECTOR_COUNT.value * NODES.value)
# Entries of the HEADER. SOURCE is the part whose record serves this part, or COUNTED.
# The series' terms past DEGREE are negligible. MARGIN is the largest MIN_MARGIN.
SOURCE, CENTER, RADIUS, DEGREE, MARGIN, CONVERGED = map(tl.constexpr, range(6))
COUNTED = tl.constexpr(-1)

# The caller's tensors, and views of the result, may have any address.
UNALIGNED = ("x_ptr", "y_ptr", "x_query_ptr", "z_ptr", "w_pv_ptr", "w_kq_ptr", "ranks_ptr")


@triton.jit
def locate_segment(segment, m, g):
    """Return a segment's task, query, first candidate and number of candidates."""
    segments_per_query = (g + SEGMENT - 1) // SEGMENT
    flat_query = segment // segments_per_query
    first_candidate = segment % segments_per_query * SEGMENT
    length = tl.minimum(g - first_candidate, SEGMENT).to(tl.int32)
    return flat_query // m, flat_query % m, first_candidate, length


@triton.jit
def get_record(segment_ptr, part, SIZE: tl.constexpr):
    """Return the pointer to a part's record."""
    return segment_ptr + PREAMBLE_ROWS * SIZE + part * (SLOPES + NODES * SIZE)
