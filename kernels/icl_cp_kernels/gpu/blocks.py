"""Device code: a batch of matrices, as a tuple of rows of blocks, each [batch, rows, columns].

A matrix is one square block, or has a border: a last row and column in blocks of their own. The
border lets d = 16, 32 and 64 fill a tile instead of doubling it. A row vector is one row of blocks.
"""

# Triton gives annotations a meaning of its own, and its tuples grow at compile time.
# mypy: allow-untyped-defs, disable-error-code="annotation-unchecked, assignment"

import triton
import triton.language as tl


@triton.jit
def dot(left, right):
    """A full-precision product. The default, TF32, changes ranks."""
    return tl.dot(left, right, input_precision="ieee", out_dtype=left.dtype)


@triton.jit
def make_block_indices(WIDTH: tl.constexpr, SIZE: tl.constexpr):
    """Return the indices in each block of a side. It has a border if SIZE exceeds WIDTH."""
    sides = (tl.arange(0, WIDTH),)
    if SIZE > WIDTH:
        sides += (tl.arange(WIDTH, WIDTH + 1),)
    return sides


@triton.jit
def load_blocks(matrix_ptr, rows, columns, BATCH: tl.constexpr, SIZE: tl.constexpr):
    """Return BATCH copies of some blocks of a matrix whose rows are SIZE apart."""
    copies = tl.full((BATCH, 1, 1), 0, tl.int32)
    return [
        [
            tl.load(matrix_ptr + (copies + i[None, :, None] * SIZE + j[None, None, :]))
            for j in columns
        ]
        for i in rows
    ]


@triton.jit
def make_identity(rows, columns, BATCH: tl.constexpr, dtype: tl.constexpr):
    """Return BATCH copies of some blocks of the identity."""
    one = tl.full((BATCH, 1, 1), 1, dtype)
    return [[tl.where(i[None, :, None] == j[None, None, :], one, 0) for j in columns] for i in rows]


@triton.jit
def transpose(matrix):
    result = ()
    for j in tl.static_range(len(matrix[0])):
        result += ([row[j].permute(0, 2, 1) for row in matrix],)
    return result


@triton.jit
def multiply(left, right, plus=None):
    """left·right, plus a third matrix if one is given."""
    result = ()
    for i in tl.static_range(len(left)):
        row = ()
        for j in tl.static_range(len(right[0])):
            block = _multiply_blocks(left[i][0], right[0][j])
            if plus is not None:
                block += plus[i][j]
            if len(right) == 2:
                block += left[i][1] * right[1][j]
            row += (block,)
        result += (row,)
    return result


@triton.jit
def _multiply_blocks(left, right):
    if left.shape[0] > 1:
        product = dot(left, right)
    elif left.shape[1] == 1:  # in a large tile, a sum takes fewer registers than a dot
        product = tl.sum(left.permute(0, 2, 1) * right, 1, keep_dims=True)
    elif right.shape[2] == 1:
        product = tl.sum(left * right.permute(0, 2, 1), 2, keep_dims=True)
    else:  # a 2-D product spreads over the warps, and a batched one need not
        product = dot(left.reshape(left.shape[1:]), right.reshape(right.shape[1:]))[None, :, :]
    return product
