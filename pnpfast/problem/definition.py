"""A problem on the solver's 0 to 1 scale."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.layout import view_per_image
from ..core.units import Unit
from ..estimation.outliers import Outliers
from ..noise_models import NoiseModel, merge_per_image
from ..noise_models.base import Observation
from ..operators.bound import BoundOperator


@dataclass(frozen=True, eq=False)
class Problem:
    operator: BoundOperator
    data: Observation
    noise_models: tuple[NoiseModel, ...]  # each image has exactly one
    scale: Tensor  # (B,): working units per unit of the solver's scale
    measured_count: Tensor  # (B,): of pixels whose weight is not zero
    unit: Unit
    outliers: Outliers | None
    padding_values: Tensor | None  # in user units, in the order of `outliers.padding`

    @property
    def sigma(self) -> Tensor:
        """The noise together with the model error, (B,)."""
        return self.data.sigma

    @property
    def unknown_count(self) -> int:
        """Of each image."""
        return torch.Size(self.operator.image_shape[1:]).numel()

    def query_noise_models(self, query: Callable[[NoiseModel], Tensor]) -> Tensor:
        """For each image, what `query` returns for its own noise model."""
        return merge_per_image((model.images, query(model)) for model in self.noise_models)

    def to_user_units(self, u: Tensor) -> Tensor:
        return self.unit.multiply_in_place(torch.addcmul(self.data.offset, view_per_image(self.scale), u))

    def from_user_units(self, u: Tensor) -> Tensor:
        return (self.unit.divide(u) - self.data.offset).div_(view_per_image(self.scale))

    def normalize_setting(self, value: float) -> Tensor:
        """Convert an intensity difference, such as λ, ε or γ, from user units to each image's 0 to 1 scale."""
        return self.unit.divide_scalar(value) / self.scale
