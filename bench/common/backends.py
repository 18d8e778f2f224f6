"""Backend selection that also works on a CPU without the C++ extension, as in a rehearsal on a GPU host."""

from importlib.util import find_spec

import torch
from torch import Tensor

from pnpfast.operators import Operator

CPU = torch.device("cpu")


def select_backend_name(device: torch.device) -> str:
    """Return "auto", or "torch" if `device` is the CPU and the C++ extension is not built."""
    return "torch" if device == CPU and find_spec("pnpfast.kernels._native") is None else "auto"


def apply_operator(operator: Operator, image: Tensor) -> Tensor:
    """Return `operator.forward(image)` in float32. An input in float64 selects the torch backend."""
    needs_torch_backend = select_backend_name(image.device) == "torch"
    return torch.as_tensor(operator.forward(image.double() if needs_torch_backend else image)).float()
