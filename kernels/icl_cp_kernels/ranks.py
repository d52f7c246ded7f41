"""`lsa_ranks`, the `torch.library` operator behind it, and its form for any count."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import reference
from .backends import Backend, choose_backend
from .problem import (
    Count,
    Readout,
    Standardize,
    check_finite,
    check_layout,
    check_options,
    make_array_problem,
    make_problem,
)

_PLAIN = Count()


def lsa_ranks(
    x: Tensor,
    y: Tensor,
    x_query: Tensor,
    z: Tensor,
    w_pv: Tensor,
    w_kq: Tensor,
    *,
    readout: Readout = "probe",
    standardize: Standardize = False,
    isotropic: bool = False,
    backend: Backend = "auto",
) -> Tensor:
    """The full conformal rank of every candidate label of every query.

    The context and (x_query, z) make N = n+1 tokens E. Each layer applies
    E ← E + (1/N) Σ_heads W_pv E Eᵀ W_kq E, the scores are R_i = |y_i − ŷ_i|, and the rank is
    1 + #{i ≤ n : R_i < R_N}. Ties and NaN scores count in the candidate's favour.

    Args:
        x: context inputs, [..., n, d]. The leading axes are independent tasks.
        y: context labels, [..., n].
        x_query: [..., m, d].
        z: candidate labels in any order, [g] for all queries or [..., m, g].
        w_pv: [layers, heads, d+1, d+1].
        w_kq: [layers, heads, d+1, d+1].
        readout: "probe" takes ŷ_i as minus the label slot of a probe token (x_i, 0), and "token"
            as the label slot of token i.
        standardize: give every input and the label mean 0 and variance 1 over the N tokens.
            "labels" does so for the label alone.
        isotropic: every matrix is diag(p·I, q), and no head has both p in w_pv and q in w_kq, so
            that inputs never read labels. The CPU then takes a faster path, in float64.
        backend: "cpu", "triton" or "reference". "auto" follows the tensors' device.

    Returns:
        int32 ranks from 1 to N, [..., m, g]. They are computed in float64 if any argument is
        float64, and otherwise in float32.
    """
    tensors = (x, y, x_query, z, w_pv, w_kq)
    if torch.compiler.is_compiling() or not all(map(torch.is_tensor, tensors)):
        check_layout(*tensors)  # otherwise the operator's own check gives the same errors
    options = check_options(readout, standardize)
    return torch.ops.icl_cp.lsa_ranks.default(*tensors, *options, backend, isotropic)


def lsa_masses(
    *tensors: Tensor,
    count: Count,
    readout: Readout = "probe",
    standardize: Standardize = False,
    isotropic: bool = False,
) -> Tensor:
    """Σ_{i ≤ n} wᵢ·1[Rᵢ < R_N] in float64, for the arguments of `lsa_ranks`.

    The signed score is y − ŷ. Only the CPU has a kernel for other counts than the plain one, so
    it takes those from any device.
    """
    options: Any = {"readout": readout, "standardize": standardize, "isotropic": isotropic}
    if count.is_plain and not tensors[0].is_cpu:
        return lsa_ranks(*tensors, **options).double() - 1
    check_layout(*tensors)
    x, _, x_query, *_ = tensors
    count.check(x.shape[-2], x_query.shape[:-1])
    exact = tuple(tensor.double() for tensor in tensors)
    flags = (*check_options(readout, standardize), isotropic)
    return _cpu_masses(exact, flags, count, np.float64).to(x.device)


def _cpu_masses(
    tensors: tuple[Tensor, ...], options: tuple[bool, ...], count: Count, dtype: type
) -> Tensor:
    from . import cpu  # Numba takes a while to import

    problem = make_array_problem(tensors, options)
    masses = cpu.masses(problem, count.reshape(*problem.z.shape[:2]), dtype)
    return torch.from_numpy(masses.reshape(*tensors[2].shape[:-1], masses.shape[-1]))


def _run(
    x: Tensor,
    y: Tensor,
    x_query: Tensor,
    z: Tensor,
    w_pv: Tensor,
    w_kq: Tensor,
    probe: bool,
    standardize_x: bool,
    standardize_y: bool,
    backend: str,
    isotropic: bool = False,
) -> Tensor:
    tensors = (x, y, x_query, z, w_pv, w_kq)
    check_layout(*tensors)
    options = (probe, standardize_x, standardize_y, isotropic)
    if x.is_cpu and backend in ("auto", "cpu"):
        return _cpu_masses(tensors, options, _PLAIN, np.int32)
    module = choose_backend(backend, x.device)
    if z.numel() == 0 or x_query.numel() == 0:
        check_finite(tensors)
        return _empty_ranks(*tensors)
    if module is reference:
        check_finite(tensors)
        ranks = reference.ranks(make_problem(tensors, options))
    else:
        ranks = module.compute_checked_ranks(tensors, options)
    return ranks.view(*x_query.shape[:-1], -1)


def _empty_ranks(*arguments: Any) -> Tensor:
    x, _, x_query, z, *_ = tensors = arguments[:6]
    check_layout(*tensors)
    return x.new_empty((*x_query.shape[:-1], z.shape[-1]), dtype=torch.int32)


# Not `torch.library.custom_op`: its first call imports the compiler, which takes over a second.
_library = torch.library.Library("icl_cp", "DEF")
_library.define(
    "lsa_ranks(Tensor x, Tensor y, Tensor x_query, Tensor z, Tensor w_pv, Tensor w_kq,"
    " bool probe, bool standardize_x, bool standardize_y, str backend, bool isotropic=False)"
    " -> Tensor"
)
_library.impl("lsa_ranks", _run, "CompositeExplicitAutograd")
_library.impl("lsa_ranks", torch.library.fallthrough_kernel, "Autograd")  # ranks have no gradient
torch.library.register_fake("icl_cp::lsa_ranks", _empty_ranks, lib=_library)
