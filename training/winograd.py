"""Training on a CPU through the Winograd kernel. A weight's gradient is summed in the transformed domain."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from pnpfast.denoisers.networks import Conv3x3
from pnpfast.kernels.cpu.convolution import FILTER_TRANSFORM, WinogradConvolution, transform_tiles

CACHED_VALUES = 1 << 18
"""The transforms of this many values stay in the cache until they are multiplied."""


class _TrainableConvolution:
    def __init__(self, weight: Tensor) -> None:
        self.weight = weight
        self.forward = WinogradConvolution(weight.detach())
        self.transposed = WinogradConvolution(weight.detach().transpose(0, 1).flip(2, 3))
        self._transformed_gradient, self._is_initialized = weight.new_empty(36, *weight.shape[:2]), False

    def __call__(self, x: Tensor, *addends: Tensor, relu: bool = False) -> Tensor:
        return _ConvolutionFunction.apply(x, self.weight, self, relu, *addends)

    def accumulate_gradient(self, x: Tensor, output_gradient: Tensor) -> None:
        batch_size = max(1, CACHED_VALUES // x[0].numel())
        for inputs, gradients in zip(x.split(batch_size), output_gradient.split(batch_size), strict=True):
            factors = transform_tiles(gradients, is_gradient=True).mT, transform_tiles(inputs, is_gradient=False)
            self._transformed_gradient.baddbmm_(*factors, beta=self._is_initialized)
            self._is_initialized = True

    def store_gradient(self) -> None:
        assert self.weight.grad is not None
        self.weight.grad += (FILTER_TRANSFORM.T @ self._transformed_gradient.flatten(1)).T.reshape(self.weight.shape)


class _ConvolutionFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, layer: _TrainableConvolution, relu: bool, *addends: Tensor
    ) -> Tensor:
        y = layer.forward(x, *addends, relu=relu).detach()  # a view made here could not be changed in place
        ctx.layer = layer
        ctx.save_for_backward(x, y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, y), (needs_input_gradient, _, _, _, *addends) = ctx.saved_tensors, ctx.needs_input_grad
        gradient = output_gradient if y is None else torch.ops.aten.threshold_backward(output_gradient, y, 0)
        ctx.layer.accumulate_gradient(x, gradient)
        input_gradient = ctx.layer.transposed(gradient) if needs_input_gradient else None
        return input_gradient, None, None, None, *[output_gradient] * len(addends)


@contextmanager
def use_trainable_kernels(network: nn.Module) -> Iterator[None]:
    """For one forward and backward pass, at the end of which the weights have their gradients."""
    layers = {
        module: _TrainableConvolution(module.weight) for module in network.modules() if isinstance(module, Conv3x3)
    }
    for module, layer in layers.items():
        module.fused = layer
    yield
    for module, layer in layers.items():
        layer.store_gradient()
        module.fused = None
