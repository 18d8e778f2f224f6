"""The working unit: a power of two per image that keeps squares and differences of its values within float32.

The estimators square pixel values, which overflows above 1e19 and underflows below 1e-19. Division by a power of two is
exact, so an image in extreme physical units is solved as the same image near 1 would be.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .layout import as_tensor

ORDINARY_EXPONENTS = (-12, 32)
"""An image whose magnitude has a binary exponent in this range is not rescaled."""

NORMAL_EXPONENTS = (-126, 127)
"""The binary exponents of normal float32 numbers."""


@dataclass(frozen=True)
class Unit:
    """User value = `sizes` · working value. If `sizes` is None, all are 1 and no method does any arithmetic."""

    sizes: Tensor | None = None  # (B,) float32

    @classmethod
    def from_magnitudes(cls, magnitudes: NDArray, device: torch.device) -> Self:
        """Select the unit for images whose largest absolute values are `magnitudes`, (B,)."""
        exponents = np.frexp(magnitudes)[1]
        extreme = exponents != exponents.clip(*ORDINARY_EXPONENTS)
        if not extreme.any():
            return cls()
        sizes = np.ldexp(1.0, (extreme * exponents).clip(*NORMAL_EXPONENTS))
        return cls(torch.tensor(sizes, dtype=torch.float32, device=device))

    def get_size(self, image_index: int) -> float:
        return 1.0 if self.sizes is None else float(self.sizes[image_index])

    def divide(self, values: Tensor) -> Tensor:
        """Convert `values`, (B, ...), from user units to float32 in the working unit."""
        if self.sizes is not None:
            values = values / self.sizes.view(-1, *[1] * (values.ndim - 1))
        return values.float()

    def divide_scalar(self, value: float) -> Tensor | float:
        """Convert a setting that all images share. The result broadcasts against (B,)."""
        return value if self.sizes is None else (value / self.sizes.double()).float()

    def multiply_in_place(self, images: Tensor) -> Tensor:
        """Convert `images`, (B, C, Z, H, W), from the working unit to user units."""
        if self.sizes is None:
            return images
        peak = float((images.flatten(1).abs().amax(1).double() * self.sizes).max())
        if peak > torch.finfo(torch.float32).max:
            raise ValueError(f"the result reaches {peak:.3g}, which overflows float32: divide the image by a constant")
        return images.mul_(self.sizes.view(-1, 1, 1, 1, 1))


def read_setting(value: Any, name: str, device: torch.device) -> Tensor:
    """Read a setting in user units as float64, since the noise level of a float32 image may underflow float32."""
    return as_tensor(value, name, torch.float64, device).detach()
