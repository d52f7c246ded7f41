"""Copy host values to a device without waiting for the work that is queued there."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

_MAX_PINNED_BYTES = 2**24  # PyTorch keeps pinned memory for reuse, so large arrays are not pinned


def copy_to_device(values: ArrayLike, device: torch.device) -> Tensor:
    """Return `values` on `device`, with NumPy's choice of type. A CPU tensor may share memory.

    `Tensor.new_tensor` and a plain `Tensor.to` synchronise the stream, which would keep the host
    from preparing a batch while the device runs the one before.
    """
    tensor = torch.from_numpy(np.asarray(values))
    if device.type == "cuda" and tensor.nbytes <= _MAX_PINNED_BYTES:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
