"""Installs the C++ kernels in a float32 network on the CPU."""

import torch
from torch import Tensor

from ..kernels.cpu import pixel_blocks
from ..kernels.cpu.convolution import StridedConvolution, WinogradConvolution
from .networks import MEAN_BLOCK, Conv3x3, Network, Resampling, compute_block_means
from .recurrent import RecurrentUNet


def pack_features(x: Tensor, correction: Tensor, constants: Tensor, state: Tensor) -> Tensor:
    return pixel_blocks.pack_features(x, correction, compute_block_means(x), MEAN_BLOCK, constants, state)


def install_kernels(network: Network) -> None:
    for module in network.modules():
        if isinstance(module, Conv3x3) and module.weight.dtype == torch.float32:
            module.fused = WinogradConvolution(module.weight, module.bias)
        elif isinstance(module, Resampling) and module.weight.dtype == torch.float32:
            module.fused = StridedConvolution(module.weight, module.upsamples)
        elif isinstance(module, RecurrentUNet) and module.m_head.weight.dtype == torch.float32:
            vars(module).update(pack_features=pack_features, add_change=pixel_blocks.add_change)
