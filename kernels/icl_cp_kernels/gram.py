"""The network in Gram space, in PyTorch: differentiable, and independent of the token count."""

import torch
from torch import Tensor


def readout_vector(gram: Tensor, w_pv: Tensor, w_kq: Tensor) -> Tensor:
    """c, the last row of A_L ⋯ A_1, [..., d+1], from G = E Eᵀ/N, [..., d+1, d+1].

    A layer is E ← A E with A = I + Σ_heads W_pv G W_kq, so G ← A G Aᵀ, and any token or probe e
    leaves the network with c·e in its label slot.
    """
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    maps: list[Tensor] = []
    for layer_pv, layer_kq in zip(w_pv, w_kq, strict=True):
        if maps:
            gram = maps[-1] @ gram @ maps[-1].mT
        maps.append(
            sum((pv @ gram @ kq for pv, kq in zip(layer_pv, layer_kq, strict=True)), identity)
        )
    row = identity[-1:].expand(*gram.shape[:-2], 1, -1)
    for layer_map in reversed(maps):
        row = row @ layer_map
    return row[..., 0, :]
