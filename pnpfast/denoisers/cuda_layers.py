"""Installs the fused CUDA kernels in a network."""

import torch
from torch import Tensor

from ..kernels.cuda import network as kernels
from .networks import MEAN_BLOCK, Conv3x3, Network, smooth_block_means
from .recurrent import RecurrentUNet


def pack_features(x: Tensor, correction: Tensor, constants: Tensor, state: Tensor) -> Tensor:
    means = smooth_block_means(kernels.average_blocks(x, MEAN_BLOCK))
    return kernels.pack_features(x, correction, means, MEAN_BLOCK, constants, state)


def _has_tensor_memory_accelerator(device: torch.device) -> bool:
    """The convolution kernel is built on the TMA of Hopper. Other GPUs keep cuDNN's convolutions."""
    return torch.cuda.get_device_capability(device)[0] == 9


def install_kernels(network: Network) -> None:
    uses_tma = _has_tensor_memory_accelerator(next(network.parameters()).device)
    for module in network.modules():
        if uses_tma and isinstance(module, Conv3x3) and kernels.Convolution.supports_weight(module.weight):
            module.fused = kernels.Convolution(module.weight, module.bias)
        if isinstance(module, RecurrentUNet):
            vars(module).update(pack_features=pack_features, add_change=kernels.add_change)
