"""Counts the launches and the memory traffic of a recurrent step on the Triton path, without running a kernel."""

from contextlib import ExitStack
from math import inf
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pnpfast
from pnpfast.denoisers.recurrent import RecurrentUNet
from pnpfast.operators import fourier, margins

from .report import Row
from .synthetic import NOISE, SHAKE_PSF

_ALLOCATIONS = ("empty", "new_empty", "empty_like", "empty_strided", "_unsafe_view")


class _TrafficCounter(TorchDispatchMode):
    """Each of torch's operations is one launch, which transfers each of its arguments and results once."""

    def __init__(self) -> None:
        super().__init__()
        self.launch_count = self.byte_count = 0

    def count_launch(self, *arguments: Any, **options: Any) -> None:
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, Tensor)]
        self.launch_count += 1
        self.byte_count += sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in tensors)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if not function.is_view and function.__name__.partition(".")[0] not in _ALLOCATIONS:
            self.count_launch(args, kwargs, result)
        return result


def _skip_layers(network: RecurrentUNet, features: Tensor) -> Tensor:
    batch, _, height, width = features.shape
    return features.new_empty(batch, height, width, network.state_channels).permute(0, 3, 1, 2)


def _count_solve(f: Tensor, step_count: int) -> _TrafficCounter:
    from pnpfast.denoisers import cuda_layers  # Triton is optional
    from pnpfast.kernels.cuda import backend, launch, network

    counter = _TrafficCounter()
    patches = (
        mock.patch.object(launch, "launch_kernel", counter.count_launch),
        mock.patch.object(backend, "supports_device"),
        mock.patch.object(fourier, "CACHED_VALUES", inf),  # a GPU transforms all channels at once
        mock.patch.object(margins, "MAX_CPU_MATRIX_VALUES", margins.MAX_MATRIX_VALUES),
        mock.patch.object(RecurrentUNet, "pack_features", staticmethod(cuda_layers.pack_features)),
        mock.patch.object(RecurrentUNet, "add_change", staticmethod(network.add_change)),
        mock.patch.object(RecurrentUNet, "run_layers", _skip_layers),
    )
    options: dict[str, Any] = {
        "noise": NOISE,
        "saturation": None,
        "outliers": None,
        "backend": "triton",
        "device": "cpu",
    }
    options["method"] = pnpfast.Anneal(4)
    with ExitStack() as stack:
        for context in (*patches, counter):
            stack.enter_context(context)
        denoiser = pnpfast.builtin_denoiser().unfused
        pnpfast.deblur(f, SHAKE_PSF, denoiser=denoiser, max_iterations=step_count, **options)
    return counter


def count_recurrent_step(side: int) -> Row:
    """Outside the network's layers, for a `side`² colour image under camera shake, with unknown borders."""
    f = torch.rand(1, 3, side, side)
    _, one, two = (_count_solve(f, step_count) for step_count in (1, 1, 2))  # the first prepares the network
    byte_count = round((two.byte_count - one.byte_count) / side**2)
    return {
        "step": "recurrent, counted",
        "launches": two.launch_count - one.launch_count,
        "bytes per pixel": byte_count,
    }
