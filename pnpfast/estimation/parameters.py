"""The estimation policy: which parameters are estimated, and from what. Whole and tiled solves share it."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.layout import view_per_image
from ..core.memory import HOST
from ..core.units import Unit, read_setting
from ..core.validation import FLOAT32_MAX, validate_number
from . import intensity
from .gaussian_noise import estimate_noise
from .initialization import fill_holes
from .intensity import Extremes
from .model_error import estimate_model_error
from .outliers import Outliers, find_outliers
from .poisson_noise import ImageKind, PoissonEstimate, PoissonGaussian, estimate_poisson_noise, find_unequal_ranges

INTERPOLATION_ERROR = 0.005
"""The least model error of a grid of PSFs, on the 0 to 1 scale. No one spectrum shows how well it fits."""


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimationOptions:
    """The keywords of `solve` that replace an estimate, in the image's units."""

    noise: Any = None
    model_error: Any = None
    saturation: float | Literal["auto"] | None = "auto"
    floor: float | None = None
    data_range: tuple[float, float] | None = None
    outliers: Literal["auto"] | None = "auto"


class ImageSample(NamedTuple):
    """What the estimators read: the whole batch in every field, or samples of one large image.

    Tensors are (B, C, Z, H, W) in the working `unit`, with NaN where they are unmeasured.
    """

    range_values: Extremes  # of the image, or of its backprojection
    blocks: Tensor  # whole 8×8 blocks
    block_extremes: Extremes  # `blocks` without constant channels, and the extremes of the whole image
    patches: Tensor  # up to nine large patches, side by side
    has_holes: bool  # whether `patches` may contain NaN
    value_count: int  # of each whole image
    maximum_count: Tensor | None  # (B,): how many of them equal the maximum; None if `blocks` is the whole image
    unit: Unit


class MeasurementInfo(NamedTuple):
    """What the policy knows about the operator, the layout and the method."""

    blur_kernel: NDArray | None
    is_varying: bool  # whether the kernels are samples of a blur that varies across the frame
    is_downsampling: bool
    is_volume: bool
    stack_size: int
    detects_photons: bool  # whether the method has a proposal for photon noise


class Parameters(NamedTuple):
    """Each tensor is (B,). Levels are in the working unit, but `noise` and `model_error` are fractions of `scale`."""

    low: Tensor
    scale: Tensor
    noise: Tensor
    model_error: Tensor
    given_model_error: Tensor  # zero unless the user gave it
    saturation_threshold: Tensor | None  # NaN for an image with no saturated pixel; None if no image has one
    floor: Tensor | float | None
    poisson: PoissonEstimate | None


def read_data_range(data_range: Any) -> tuple[float, float]:
    ends = read_setting(data_range, "data_range", HOST)
    if not (ends.shape == (2,) and ends.isfinite().all() and ends[1] > ends[0]):
        raise ValueError(f"data_range must be (low, high), finite and with low under high, not {data_range}")
    return float(ends[0]), float(ends[1])


def select_unit(magnitudes: NDArray, stack_size: int, data_range: Any, device: torch.device) -> Unit:
    """Select one unit for each `stack_size` consecutive images, since they share a range. `data_range` may be None."""
    min_magnitude = 0.0 if data_range is None else max(map(abs, read_data_range(data_range)))
    stack_magnitudes = magnitudes.astype(np.float64).reshape(-1, stack_size).max(1, initial=min_magnitude)
    return Unit.from_magnitudes(stack_magnitudes.repeat(stack_size), device)


def convert_extremes(extremes: Extremes, unit: Unit) -> Extremes:
    """`extremes`, converted from user units to the working `unit`."""
    values, minimum, maximum = map(unit.divide, (extremes.values, extremes.minimum, extremes.maximum))
    return extremes._replace(values=values, minimum=minimum, maximum=maximum)


def read_noise_levels(name: str, value: Any, image_count: int, device: torch.device) -> Tensor:
    """The setting `name` as float64 (image_count,). It may have one value, or one per image."""
    levels = read_setting(value, name, device).flatten()
    if len(levels) not in (1, image_count):
        raise ValueError(f"{name} has {len(levels)} values for {image_count} image(s)")
    if not ((levels >= 0) & levels.isfinite()).all():
        raise ValueError(f"{name} must be finite, and zero or more, not {value}")
    return levels.expand(image_count)


def find_saturated_pixels(values: Tensor, threshold: Tensor | None) -> Tensor | None:
    return None if threshold is None else values >= view_per_image(threshold)


def select_outliers(f: Tensor, options: EstimationOptions, info: MeasurementInfo) -> Outliers | None:
    """The pixels of `f` to exclude, before `estimate_parameters` samples it. Only a blurred image has outliers."""
    return None if options.outliers is None or info.blur_kernel is None else find_outliers(f, info.blur_kernel)


def needs_blocks(options: EstimationOptions) -> bool:
    """Whether `estimate_parameters` reads the sample's blocks."""
    return isinstance(options.noise, PoissonGaussian | None)


def needs_patches(options: EstimationOptions, info: MeasurementInfo) -> bool:
    """Whether `estimate_parameters` reads the sample's patches."""
    is_planar_blur = info.blur_kernel is not None and info.blur_kernel.shape[2] == 1
    return (is_planar_blur or info.is_downsampling) and options.noise is None and options.model_error is None


def _select_range(sample: ImageSample, options: EstimationOptions, stack_size: int) -> tuple[Tensor, Tensor]:
    if options.data_range is None:
        return intensity.estimate_range(sample.range_values, stack_size)
    low, high = read_data_range(options.data_range)
    zeros = torch.zeros_like(sample.range_values.minimum)
    return zeros + sample.unit.divide_scalar(low), zeros + sample.unit.divide_scalar(high - low)


def _select_saturation_threshold(sample: ImageSample, options: EstimationOptions, is_blur: bool) -> Tensor | None:
    extremes = sample.block_extremes
    if options.saturation is None or (options.saturation == "auto" and not is_blur):
        return None
    if options.saturation == "auto":
        maximum_count = intensity.count_maxima(extremes) if sample.maximum_count is None else sample.maximum_count
        level: Tensor | float = intensity.detect_saturation_level(extremes, maximum_count, sample.value_count)
    else:
        level = sample.unit.divide_scalar(validate_number("saturation", options.saturation, -FLOAT32_MAX))
    threshold = intensity.compute_saturation_threshold(extremes, level)
    return None if threshold.isnan().all() else threshold


def _select_poisson_noise(
    sample: ImageSample, options: EstimationOptions, info: MeasurementInfo, threshold: Tensor | None
) -> PoissonEstimate | None:
    extremes, is_given = sample.block_extremes, isinstance(options.noise, PoissonGaussian)
    if not (is_given or (options.noise is None and info.detects_photons and info.blur_kernel is not None)):
        return None
    is_colour = sample.blocks.shape[1] in (3, 4) and not info.is_volume
    if is_colour and not is_given and not find_unequal_ranges(extremes.channel_ranges[:, :3]).any():
        return None  # without reading the pixels of an ordinary photograph again
    saturated = find_saturated_pixels(extremes.values, threshold)
    kind: ImageKind = "volume" if info.is_volume else "colour" if is_colour else "plane"
    return estimate_poisson_noise(sample.blocks, extremes, saturated, kind, options.noise, options.floor, sample.unit)


def estimate_parameters(sample: ImageSample, options: EstimationOptions, info: MeasurementInfo) -> Parameters:
    """Take each parameter from `options` if it is there, and otherwise estimate it from `sample`."""
    unit, extremes = sample.unit, sample.block_extremes
    floor = None if options.floor is None else unit.divide_scalar(validate_number("floor", options.floor, -FLOAT32_MAX))
    low, scale = _select_range(sample, options, info.stack_size)
    threshold = _select_saturation_threshold(sample, options, info.blur_kernel is not None)
    poisson = _select_poisson_noise(sample, options, info, threshold)

    def read_relative_level(name: str, value: Any) -> Tensor:
        return unit.divide(read_noise_levels(name, value, len(scale), scale.device)) / scale

    if needs_blocks(options):
        noise = estimate_noise(extremes.values, extremes.minimum, extremes.maximum) / scale
    else:
        noise = read_relative_level("noise", options.noise)
    has_given_error = options.model_error is not None
    given_error = (
        read_relative_level("model_error", options.model_error) if has_given_error else torch.zeros_like(noise)
    )
    model_error = given_error
    if needs_patches(options, info) and not (poisson and poisson.is_poisson.all()):
        patches = sample.patches
        if sample.has_holes:
            patches = fill_holes((patches - view_per_image(low)).nan_to_num_(), patches.isfinite())
        model_error = estimate_model_error(patches, None if info.is_varying else info.blur_kernel, noise, scale)
        model_error = model_error.clamp(min=INTERPOLATION_ERROR * info.is_varying)
    return Parameters(low, scale, noise, model_error, given_error, threshold, floor, poisson)
