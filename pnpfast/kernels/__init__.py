"""The kernels of a solve: one interface, and three backends that implement it."""

from importlib import import_module
from importlib.util import find_spec
from typing import cast

import torch

from .interface import Backend

_BACKEND_MODULES = {"triton": ".cuda.backend", "native": ".cpu.backend", "torch": ".reference"}
_DEFAULT_BACKENDS = {"cpu": "native", "cuda": "triton"}


def select_backend(backend: str, device: torch.device) -> Backend:
    """Import and return a backend.

    Args:
        backend: "native" (C++, for the CPU), "triton" (for CUDA), "torch" (for any device), or "auto" for the fastest
            one on `device`.
        device: The device of the arrays that the backend will receive.

    Raises:
        ValueError: If `backend` is unknown, does not support `device`, or needs Triton, which is not installed.

    Example:
        >>> select_backend("auto", torch.device("cpu")).__name__
        'pnpfast.kernels.cpu.backend'
    """
    if backend == "auto":
        backend = _DEFAULT_BACKENDS.get(device.type, "torch")
    if backend not in _BACKEND_MODULES:
        raise ValueError(f"backend must be 'auto', 'triton', 'native' or 'torch', not {backend!r}")
    if backend == "triton" and find_spec("triton") is None:
        raise ValueError("backend='triton' needs the triton package: install it, or pass backend='torch'")
    module = cast(Backend, import_module(_BACKEND_MODULES[backend], __name__))
    if not module.supports_device(device):
        raise ValueError(f"backend={backend!r} does not run on device '{device}': pass backend='auto'")
    return module
