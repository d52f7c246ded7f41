"""Check the public arguments and put them in the one form that every back end takes."""

import math
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

if TYPE_CHECKING:  # before Python 3.13, only type checkers know of defaults
    from typing_extensions import TypeVar

    Values = TypeVar("Values", bound=Any, default=Tensor)
else:
    from typing import TypeVar

    Values = TypeVar("Values")

Readout = Literal["probe", "token"]
Standardize = bool | Literal["labels"]
Side = Literal["both", "upper", "lower"]
Groups = tuple[Tensor, Tensor]  # of the training rows and of the queries

SIDES = {"both": 0, "upper": 1, "lower": -1}
TENSOR_NAMES = ("x", "y", "x_query", "z", "w_pv", "w_kq")

_PART_ELEMENTS = 2**21


class Count(NamedTuple):
    """How the training tokens count against a candidate."""

    side: Side = "both"  # ranks R, the signed score S, or −S
    weights: Tensor | None = None  # [n], of the training tokens; None is all ones
    # int64 [n] and [m], of the training tokens and the queries. Only a query's own group counts.
    groups: Groups | None = None

    @property
    def is_plain(self) -> bool:
        return self.side == "both" and self.weights is None and self.groups is None

    def of_queries(self, rows: Any) -> "Count":
        """The count for some of the queries."""
        if self.groups is None:
            return self
        return self._replace(groups=(self.groups[0], self.groups[1][rows]))

    def reshape(self, *shape: int) -> "Count":
        """The count for the same queries in another shape."""
        if self.groups is None:
            return self
        return self._replace(groups=(self.groups[0], self.groups[1].reshape(shape)))

    def check(self, n: int, queries: tuple[int, ...]) -> None:
        """Raise unless this suits n training rows, and queries of this shape."""
        side, weights, groups = self
        if side not in SIDES:
            raise ValueError(f"side must be one of {list(SIDES)}, not {side!r}")
        if groups is not None and not all(isinstance(part, Tensor) for part in groups):
            raise TypeError("groups must be a pair of torch.Tensor")
        if not isinstance(weights, Tensor | None):
            raise TypeError(f"weights must be a torch.Tensor, not {type(weights).__name__}")
        if weights is not None and (
            weights.shape != (n,) or not (weights.isfinite() & (weights >= 0)).all()
        ):
            raise ValueError(f"weights must be {n} finite numbers, none of them negative")
        if groups is not None and [part.shape for part in groups] != [(n,), queries]:
            raise ValueError(f"groups must be a pair, [{n}] and {list(queries)}")


class Problem(NamedTuple, Generic[Values]):
    """Detached float32 or float64 tensors of one type, on one device, with any strides.

    The CPU's kernels take the same as NumPy arrays. The GPU's `compute_ranks` also takes a mix of
    floating-point types.
    """

    x: Values  # [tasks, n, d]
    y: Values  # [tasks, n]
    x_query: Values  # [tasks, m, d]
    z: Values  # [tasks, m, g]; a shared grid has strides (0, 0, s)
    w_pv: Values  # [layers, heads, d+1, d+1]
    w_kq: Values  # [layers, heads, d+1, d+1]
    probe: bool  # the read-out: a probe token, or else the token's own label slot
    standardize_x: bool
    standardize_y: bool
    isotropic: bool = False  # the caller's word on the weights, which a back end may use

    def tasks(self, start: int, stop: int) -> "Problem[Values]":
        """The same problem for a range of its tasks."""
        if start == 0 and stop >= self.x.shape[0]:
            return self
        x, y, x_query, z = (tensor[start:stop] for tensor in self[:4])
        return self._replace(x=x, y=y, x_query=x_query, z=z)

    def parts(self) -> Iterator[tuple[slice, "Problem[Values]"]]:
        """Ranges of tasks whose contexts are small enough to prepare together."""
        tasks, n, d = self.x.shape
        step = max(1, _PART_ELEMENTS // ((n + d) * (d + 2)))
        for start in range(0, tasks, step):
            yield slice(start, start + step), self.tasks(start, start + step)


ArrayProblem = Problem[NDArray[Any]]


def check_layout(*tensors: Tensor) -> None:
    """Check types, devices and shapes, in the order of TENSOR_NAMES. Reads no values."""
    device = getattr(tensors[0], "device", None)
    for name, tensor in zip(TENSOR_NAMES, tensors, strict=True):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
        if not tensor.dtype.is_floating_point:
            raise TypeError(f"{name} must have a floating-point dtype, not {tensor.dtype}")
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device} but x is on {device}")
    x, y, x_query, z, w_pv, w_kq = [tuple(tensor.shape) for tensor in tensors]
    if len(x) < 2 or x[-1] < 1:
        raise _shape_error("x", x, "[..., n, d] with d ≥ 1")
    tasks, d = x[:-2], x[-1]
    if y != x[:-1]:
        raise _shape_error("y", y, f"[..., n] = {list(x[:-1])}")
    if len(x_query) != len(x) or x_query[:-2] != tasks or x_query[-1] != d:
        raise _shape_error("x_query", x_query, f"[..., m, d] with ... = {list(tasks)} and d = {d}")
    if len(z) != 1 and z[:-1] != x_query[:-1]:
        raise _shape_error("z", z, f"[g], or [..., m, g] with [..., m] = {list(x_query[:-1])}")
    if len(w_pv) != 4 or w_pv[2:] != (d + 1, d + 1):
        raise _shape_error("w_pv", w_pv, f"[layers, heads, d+1, d+1] with d = {d}")
    if w_kq != w_pv:
        raise _shape_error("w_kq", w_kq, f"{list(w_pv)}, as w_pv has")
    if x[-2] < 1:
        raise _shape_error("x", x, "[..., n, d] with n ≥ 1")


def check_options(readout: Readout, standardize: Standardize) -> tuple[bool, bool, bool]:
    """Return the fields probe, standardize_x and standardize_y of a Problem."""
    if readout not in ("probe", "token"):
        raise ValueError(f"readout must be 'probe' or 'token', not {readout!r}")
    if standardize not in (False, True, "labels"):
        raise ValueError(f"standardize must be False, True or 'labels', not {standardize!r}")
    return readout == "probe", bool(standardize) and standardize != "labels", bool(standardize)


def make_problem(
    tensors: tuple[Tensor, ...], options: tuple[bool, ...], widen: bool = True
) -> Problem:
    """Flatten the task axes of tensors that passed `check_layout`. Reads no values.

    Without `widen` they keep their types, for kernels that convert values as they load them.
    """
    tensors = _widen(tensors) if widen else tensors
    x, y, x_query, z, w_pv, w_kq = [t.detach() if t.requires_grad else t for t in tensors]
    if z.ndim == 1:
        z = z.expand(*x_query.shape[:-1], -1)
    return _flatten(Problem(x, y, x_query, z, w_pv, w_kq, *options))


def is_capturing(device: torch.device) -> bool:
    """Whether work on `device` is being recorded in a CUDA graph."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def check_finite(tensors: tuple[Tensor, ...]) -> None:
    """Raise a ValueError that names the first NaN or infinity, in the order of TENSOR_NAMES.

    Reading a value synchronises, which a CUDA graph cannot record, so a capture skips the check.
    """
    if tensors[0].is_cpu:
        _finite_arrays(_widen(tensors))
    elif not is_capturing(tensors[0].device):
        sums = torch.stack([tensor.sum() for tensor in tensors])  # finite only if every term is
        if not sums.isfinite().all():
            _check_each_value(tensors)


def make_array_problem(tensors: tuple[Tensor, ...], options: tuple[bool, ...]) -> ArrayProblem:
    """The same in NumPy, whose calls are several times cheaper."""
    x, y, x_query, z, w_pv, w_kq = _finite_arrays(_widen(tensors))
    if z.ndim == 1:  # as `np.broadcast_to` would, in a fraction of its time
        shape = (math.prod(x_query.shape[:-1]), len(z))
        z = np.ndarray(shape, z.dtype, np.ascontiguousarray(z), strides=(0, z.itemsize))
    return _flatten(Problem(x, y, x_query, z, w_pv, w_kq, *options))


def as_arrays(problem: Problem) -> ArrayProblem:
    """A view of CPU tensors, or a copy of others."""
    return Problem._make([*(tensor.numpy(force=True) for tensor in problem[:6]), *problem[6:]])


def choose_dtype(dtypes: Collection[torch.dtype]) -> torch.dtype:
    """The type in which a call on arguments of these types is computed."""
    return torch.float64 if torch.float64 in dtypes else torch.float32


def _widen(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    dtypes = {tensor.dtype for tensor in tensors}
    dtype = choose_dtype(dtypes)
    return tensors if dtypes == {dtype} else tuple(t.detach().to(dtype) for t in tensors)


def _flatten(problem: Problem[Values]) -> Problem[Values]:
    x, y, x_query, z = problem[:4]
    (*batch, n, d), m, g = x.shape, x_query.shape[-2], z.shape[-1]
    tasks = math.prod(batch)
    x, y, x_query = x.reshape(tasks, n, d), y.reshape(tasks, n), x_query.reshape(tasks, m, d)
    return Problem(x, y, x_query, z.reshape(tasks, m, g), *problem[4:])


def _finite_arrays(tensors: tuple[Tensor, ...]) -> list[NDArray[Any]]:
    arrays = [tensor.numpy(force=True) for tensor in tensors]
    for array in arrays:
        if np.count_nonzero(np.isfinite(array)) < array.size:
            _check_each_value(tensors)
    return arrays


def _check_each_value(tensors: tuple[Tensor, ...]) -> None:
    for name, tensor in zip(TENSOR_NAMES, tensors, strict=True):
        if len(bad := (~tensor.isfinite()).nonzero()):
            index = bad[0].tolist()
            raise ValueError(f"{name} must be finite, but {name}{index} is {tensor[tuple(index)]}")


def _shape_error(name: str, shape: tuple[int, ...], expected: str) -> ValueError:
    return ValueError(f"{name} has shape {list(shape)}; expected {expected}")
