"""Noise models. Each decides an image's weights, initial guess, regulariser defaults and data step."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..estimation.parameters import Parameters
from .base import NoiseModel
from .gaussian import GaussianModel
from .poisson import PoissonModel

__all__ = ["NOISE_MODELS", "NoiseModel", "merge_per_image", "select_noise_models"]

NOISE_MODELS: tuple[type[NoiseModel], ...] = (GaussianModel, PoissonModel)
"""An image gets the last of these that selects it."""


def select_noise_models(parameters: Parameters) -> dict[type[NoiseModel], Tensor]:
    """The models that some image of the batch has, each with the mask (B,) of its images."""
    selected: dict[type[NoiseModel], Tensor] = {}
    for model_type in NOISE_MODELS:
        if (images := model_type.select_images(parameters)) is not None:
            remaining = {other: other_images & ~images for other, other_images in selected.items()}
            selected = {other: mask for other, mask in remaining.items() if mask.any()} | {model_type: images}
    return selected


def merge_per_image(choices: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """From pairs of a mask (B, ...) and values (B, ...), take each image's values from the pair that selects it."""
    (_, merged), *others = choices
    for images, values in others:
        merged = torch.where(images.view(-1, *[1] * (values.ndim - 1)), values, merged)
    return merged
