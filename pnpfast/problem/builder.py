"""Builds a problem from the user's data and options. Here the host may synchronise with a device."""

from dataclasses import fields
from math import isfinite
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.layout import view_per_image
from ..core.linalg import compute_inner_product, divide_or_zero
from ..estimation.initialization import compute_backprojection, fill_holes, resize_to_image
from ..estimation.intensity import find_extremes
from ..estimation.model_error import MIN_SIGMA
from ..estimation.parameters import (
    EstimationOptions,
    ImageSample,
    MeasurementInfo,
    convert_extremes,
    estimate_parameters,
    find_saturated_pixels,
    select_outliers,
    select_unit,
)
from ..estimation.poisson_noise import PoissonGaussian
from ..noise_models import merge_per_image, select_noise_models
from ..noise_models.base import Observation
from ..operators.bound import BoundOperator
from ..operators.user import UserOperator
from .definition import Problem

MISSING_VALUES = {"weights": 1.0, "floor": -torch.inf}
"""What None stands for in those fields of `Observation` that only some noise models set."""


class _NormalizedData(NamedTuple):
    f: Tensor  # zero where it is unmeasured
    filled: Tensor  # interpolated there, for a built-in operator
    guess: Tensor
    flat_start: Tensor


def _mark_holes(f: Tensor, w: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor]:
    """f with NaN wherever it is unmeasured; weights that are zero there; and each image's count of measured pixels."""
    if w is not None and not ((w >= 0) & w.isfinite()).all():
        raise ValueError("weights must be finite, and zero or more")
    if w is None and isfinite(f.sum()):
        return f, None, f.new_full((len(f),), f[0].numel())
    known = f.isfinite() if w is None else f.isfinite() & (w > 0)
    measured_count = known.flatten(1).count_nonzero(1).float()
    if not measured_count.all():
        subject = "the image" if len(f) == 1 else f"image {int(measured_count.argmin())} of the batch"
        raise ValueError(f"{subject} has no pixel that is both finite and measured")
    return torch.where(known, f, torch.nan), known.float() if w is None else known * w, measured_count


def _sample_whole_images(f: Tensor, has_holes: bool, options: EstimationOptions, stack_size: int) -> ImageSample:
    extremes = find_extremes(f, has_holes)
    unit = select_unit(extremes.magnitudes, stack_size, options.data_range, f.device)
    f, extremes = unit.divide(f), convert_extremes(extremes, unit)
    return ImageSample(extremes, f, extremes, f, has_holes, f[0].numel(), None, unit)


def _normalize_image(
    f: Tensor, w: Tensor | None, operator: BoundOperator, offset: Tensor, scale: Tensor
) -> _NormalizedData:
    """For a built-in operator, whose data are an image and which maps a constant to itself."""
    f = (f - offset).div_(scale)
    if w is None:
        flat_start = f.mean((2, 3, 4), True)
    else:
        flat_start = divide_or_zero((w * f.nan_to_num_()).sum((2, 3, 4), True), w.sum((2, 3, 4), True))
    filled = fill_holes(f, w)
    return _NormalizedData(f, filled, resize_to_image(filled, operator), flat_start)


def _normalize_measurements(
    f: Tensor, w: Tensor | None, response: Tensor, backprojection: Tensor, offset: Tensor, scale: Tensor
) -> _NormalizedData:
    """For a user's operator, whose `response` to a constant image may be anything."""
    f = ((f - offset * response) / scale).nan_to_num_()
    weighted = response if w is None else w * response
    flat_start = divide_or_zero(compute_inner_product(weighted, f), compute_inner_product(weighted, response))
    return _NormalizedData(f, f, (backprojection - offset) / scale, flat_start)


def _merge_observations(choices: list[tuple[Tensor, Observation]]) -> Observation:
    """Take each image from the observation whose mask selects it."""

    def merge_field(name: str) -> Tensor | None:
        values = [getattr(data, name) for _, data in choices]
        if all(value is values[0] for value in values):
            return values[0]
        like = next(value for value in values if value is not None)
        values = [torch.full_like(like, MISSING_VALUES[name]) if value is None else value for value in values]
        return merge_per_image((images, value) for (images, _), value in zip(choices, values, strict=True))

    return Observation(*(merge_field(field.name) for field in fields(Observation)))  # type: ignore[arg-type]


def build_problem(
    f: Tensor, w: Tensor | None, operator: BoundOperator, options: EstimationOptions, info: MeasurementInfo
) -> Problem:
    """Estimate what `options` leaves open, and normalise the data `f`, (B, C, Z, H, W), whose weights are `w`."""
    f, w, measured_count = _mark_holes(f, w)
    outliers, padding_values = select_outliers(f, options, info), None
    if outliers:
        padding_values = None if outliers.padding is None else f[outliers.padding]
        f, w, measured_count = _mark_holes(f.masked_fill(outliers.mask, torch.nan), w)
    sample = _sample_whole_images(f, w is not None, options, info.stack_size)
    f, unit = sample.blocks, sample.unit
    if isinstance(operator, UserOperator):
        if isinstance(options.noise, PoissonGaussian):
            raise ValueError("photon noise needs one of pnpfast's own operators: for yours, pass weights and floor")
        backprojection = compute_backprojection(operator, f, w)
        sample = sample._replace(range_values=find_extremes(backprojection, False))
    parameters = estimate_parameters(sample, options, info)
    saturated = find_saturated_pixels(sample.block_extremes.values, parameters.saturation_threshold)
    del sample

    model_types = select_noise_models(parameters)
    offset = merge_per_image((images, model_type.get_offset(parameters)) for model_type, images in model_types.items())
    scale = view_per_image(parameters.scale)
    if isinstance(operator, UserOperator):
        normalized = _normalize_measurements(f, w, operator.flat_response, backprojection, offset, scale)
    else:
        normalized = _normalize_image(f, w, operator, offset, scale)
    f, filled, guess, flat_start = normalized
    sigma = torch.hypot(parameters.noise, parameters.model_error).clamp(min=MIN_SIGMA * operator.gain)
    floor = None if parameters.floor is None else (parameters.floor - parameters.low) / parameters.scale
    data = Observation(f, w, saturated, guess, flat_start, offset, parameters.noise, sigma, floor)

    fitted = [model_type.fit(images, data, filled, parameters, operator) for model_type, images in model_types.items()]
    data = _merge_observations([(model.images, adjusted) for model, adjusted in fitted])
    models = tuple(model for model, _ in fitted)
    return Problem(operator, data, models, parameters.scale, measured_count, unit, outliers, padding_values)
