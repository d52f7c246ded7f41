"""The same ranks as `lsa_ranks` with the probe read-out, in three PyTorch forms that run the
network at every candidate. `interpolating.py` has the form that does not.

Each form gets the savings that a careful user would find: cache-sized chunks, weights applied
as one large product, only the label row of the last layer, and the context's Gram matrix once.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from icl_cp_kernels.reference import rank_of_last

FORMS = ("attention", "token", "gram")

# Elements of a chunk's largest tensor: near the size of a CPU's cache, or enough to fill a GPU.
CHUNK_ELEMENTS = {"cpu": 2**19, "cuda": 2**27}


def baseline_ranks(
    form: str, *tensors: Tensor, standardize: bool = False, compiled: bool = False
) -> Tensor:
    """int32 ranks [m, g] from x [n, d], y [n], x_query [m, d], z [g], w_pv and w_kq."""
    return prepare_baseline(form, *tensors, standardize=standardize, compiled=compiled)()


def prepare_baseline(
    form: str, *tensors: Tensor, standardize: bool, compiled: bool
) -> Callable[[], Tensor]:
    """Do the work that all queries share, and return a function that does the rest."""
    x, y, x_query, z, w_pv, w_kq = tensors
    rank_chunk = _compiled(form) if compiled else _CHUNK_FUNCTIONS[form]
    keep_freed_memory()
    context = torch.cat([x.T, y[None]])  # [d+1, n]
    if standardize:
        mean = context.mean(-1)
        context, x_query, z = context - mean[:, None], x_query - mean[:-1], z - mean[-1]
    once = (context, context @ context.T) if form == "gram" else (context,)
    pairs = chunk_pairs(form, *x.shape, x.device)
    columns = min(pairs, len(z))
    rows = pairs // columns

    def rank_all() -> Tensor:
        ranks = torch.empty(len(x_query), len(z), dtype=torch.int32, device=x.device)
        for queries, out_rows in zip(x_query.split(rows), ranks.split(rows), strict=True):
            for labels, out in zip(z.split(columns), out_rows.split(columns, 1), strict=True):
                inputs = queries[:, None].expand(*out.shape, -1)
                last = torch.cat([inputs, labels[:, None].expand(*out.shape, 1)], -1)  # token N
                chunk = rank_chunk(*once, last.flatten(0, 1), w_pv, w_kq, standardize)
                out.copy_(chunk.view(out.shape))
        return ranks

    return rank_all


def chunk_pairs(form: str, n: int, d: int, device: torch.device) -> int:
    """(query, candidate) pairs in a chunk: a power of two, so that chunks share a shape."""
    tokens, size = n + 1, d + 1
    elements = {
        "attention": 2 * tokens * max(tokens, size),
        "token": size * max(tokens, size),
        "gram": max(tokens, 2 * size * size),
    }[form]
    # The Gram form reads the whole context for each chunk, so it needs a few pairs to share that.
    fewest = 32 if form == "gram" else 1
    return 1 << max(fewest, CHUNK_ELEMENTS[device.type] // elements).bit_length() - 1


def flops_per_pair(form: str, n: int, d: int, layers: int, heads: int) -> int:
    """Operations in a form's matrix products for one (query, candidate) pair."""
    tokens, size, inner = n + 1, d + 1, layers - 1
    if form == "attention":
        per_token = size * (inner * (4 * tokens + 3 * size) + tokens + size + 1) + tokens
        return 2 * heads * tokens * per_token
    maps = inner * (4 * heads * size**3 + 2 * size**2) + 2 * heads * size**2
    if form == "token":
        return maps + inner * 4 * tokens * size**2 + (4 * heads + 2) * tokens * size
    return maps + inner * 4 * size**3 + 2 * heads * size**2 + 2 * n * size


def _attention_chunk(
    context: Tensor, last: Tensor, w_pv: Tensor, w_kq: Tensor, standardize: bool
) -> Tensor:
    tokens = _tokens(context, last, standardize)
    count, labels = tokens.shape[-1], tokens[:, -1]
    probes = torch.cat([tokens[:, :-1], torch.zeros_like(tokens[:, -1:])], 1)
    both = torch.cat([tokens, probes], -1)
    for layer_pv, layer_kq in zip(w_pv[:-1] / count, w_kq[:-1], strict=True):
        both = both + _attend(both[..., :count], both, layer_pv, layer_kq)
    tokens, probes = both.split(count, -1)
    update = _attend(tokens, probes, w_pv[-1, :, -1:] / count, w_kq[-1])
    return rank_of_last((labels + probes[:, -1] + update[:, 0]).abs())


def _attend(tokens: Tensor, readers: Tensor, layer_pv: Tensor, layer_kq: Tensor) -> Tensor:
    heads = zip(layer_pv, layer_kq, strict=True)
    return _total([(pv @ tokens) @ (tokens.mT @ (kq @ readers)) for pv, kq in heads])


def _token_chunk(
    context: Tensor, last: Tensor, w_pv: Tensor, w_kq: Tensor, standardize: bool
) -> Tensor:
    tokens = first = _tokens(context, last, standardize)
    w_pv = w_pv / tokens.shape[-1]
    maps = []
    for layer_pv, layer_kq in zip(w_pv[:-1], w_kq[:-1], strict=True):
        maps.append(_layer_map(tokens @ tokens.mT, layer_pv, layer_kq))
        tokens = maps[-1] @ tokens
    values = w_pv[-1, :, -1].expand(len(tokens), -1, -1) @ tokens @ tokens.mT
    weights = _residual_weights(values, w_kq[-1], maps)
    return rank_of_last((weights[:, None] @ first)[:, 0].abs())


def _gram_chunk(
    context: Tensor, outer: Tensor, last: Tensor, w_pv: Tensor, w_kq: Tensor, standardize: bool
) -> Tensor:
    count = context.shape[-1] + 1
    weights, own = gram_weights(outer, count, last, w_pv, w_kq, standardize)
    others = weights @ context
    if standardize:
        own, others = own - own / count, others - own / count
    return 1 + (others.abs_() < own.abs()).sum(-1, dtype=torch.int32)


def gram_weights(
    outer: Tensor, count: int, last: Tensor, w_pv: Tensor, w_kq: Tensor, standardize: bool
) -> tuple[Tensor, Tensor]:
    """The residuals' weights on a token, [pairs, d+1], and their product with token N."""
    # With a centred context, the N tokens' mean is last/N.
    share = (count - 1) / count if standardize else 1.0
    gram = torch.addcmul(outer / count, last[:, :, None], last[:, None] * (share / count))
    if standardize:
        scale = gram.diagonal(dim1=1, dim2=2).rsqrt()
        gram = gram * scale[:, :, None] * scale[:, None]
    maps = []
    for layer_pv, layer_kq in zip(w_pv[:-1], w_kq[:-1], strict=True):
        maps.append(_layer_map(gram, layer_pv, layer_kq))
        gram = maps[-1] @ gram @ maps[-1].mT
    weights = _residual_weights((gram @ w_pv[-1, :, -1].T).mT, w_kq[-1], maps)
    if standardize:
        weights = weights * scale
    return weights, (weights * last).sum(-1, keepdim=True)


def _tokens(context: Tensor, last: Tensor, standardize: bool) -> Tensor:
    tokens = torch.cat([context.expand(len(last), -1, -1), last[:, :, None]], -1)
    return (
        torch.nn.functional.layer_norm(tokens, tokens.shape[-1:], eps=0) if standardize else tokens
    )


def _layer_map(gram: Tensor, layer_pv: Tensor, layer_kq: Tensor) -> Tensor:
    """I + Σ_heads W_pv G W_kq. G is symmetric, so each weight meets the chunk in one product."""
    heads = zip(layer_pv, layer_kq, strict=True)
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    return _total([(gram @ pv.T).mT.contiguous() @ kq for pv, kq in heads]).add_(identity)


def _residual_weights(values: Tensor, last_kq: Tensor, maps: list[Tensor]) -> Tensor:
    """r with y − ŷ = r·(x, y), [pairs, d+1], from the label rows of the last layer's W_pv G."""
    row = values.flatten(1) @ last_kq.flatten(0, 1)
    row[:, -1] += 1
    for layer_map in reversed(maps):
        row = (row[:, None] @ layer_map)[:, 0]
    return torch.cat([row[:, :-1], torch.ones_like(row[:, -1:])], -1)


def _total(terms: list[Tensor]) -> Tensor:
    return functools.reduce(torch.add, terms)


_CHUNK_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "attention": _attention_chunk,
    "token": _token_chunk,
    "gram": _gram_chunk,
}


@functools.cache
def keep_freed_memory() -> None:
    # glibc hands each chunk's temporaries back to the system, and the page faults can double a
    # baseline's time. It stops once it has freed one larger block, of up to 32 MiB.
    torch.empty(30 * 2**20, dtype=torch.uint8)


@functools.cache
def _compiled(form: str) -> Callable[..., Tensor]:
    return compile_function(_CHUNK_FUNCTIONS[form], dynamic=False)  # each shape gets its own code


def compile_function(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`torch.compile` with room for many shapes. A fall back to eager is an error."""
    import torch._dynamo

    torch._dynamo.config.cache_size_limit = 256
    return torch.compile(function, fullgraph=True, **options)
