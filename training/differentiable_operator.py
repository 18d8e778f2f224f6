"""A Fourier filter as the operator of the multiplicative updates, with gradients."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from pnpfast.kernels import reference
from pnpfast.kernels.interface import Backend
from pnpfast.operators.fourier import FourierFilter


@dataclass(frozen=True)
class DifferentiableOperator:
    """The data are the first `data_side`² values of the filter's output. The adjoint needs a stride of 1."""

    fourier_filter: FourierFilter
    data_side: int

    @property
    def backend(self) -> Backend:
        return reference

    def apply_forward(self, u: Tensor) -> Tensor:
        return self.fourier_filter.forward(u)[..., : self.data_side, : self.data_side]

    def apply_adjoint(self, r: Tensor, w: Tensor | None = None) -> Tensor:
        margin = self.fourier_filter.grid[-1] - self.data_side
        return self.fourier_filter.convolve(F.pad(reference.compute_weighted_residual(r, w), (0, margin, 0, margin)))
