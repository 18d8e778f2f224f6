"""Reads a ground-truth file, and degrades it in each way that the flags of `pnpfast evaluate` name."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from .. import io
from ..core.layout import permute_axes
from ..core.memory import get_max_decode_bytes
from ..evaluation.cases import Case, create_random_mask, simulate_case
from ..io.chunks import load_pixels
from ..operators import Mask, Operator
from .evaluation_settings import EvaluationSettings, NoiseLevel
from .measurement import MeasurementLoader
from .settings import RunSettings

DEFAULT_MISSING_FRACTION = 0.5
DEFAULT_DEBLUR_NOISE = NoiseLevel(1, is_percentage=True)
NO_NOISE = NoiseLevel(0, is_percentage=False)

DECODED_BYTES_PER_VALUE = 16
"""The ground truth and its measurement are held in float64."""

_NOISE_STREAM, _MASK_STREAM = range(2)


class GroundTruth(NamedTuple):
    path: Path
    image: io.ImageData
    pixels: NDArray  # (H, W, C), on the 0 to 1 scale
    range_width: float  # white minus black, in the file's units
    checksum: int  # part of each seed, so that the scores do not depend on the order or names of the files


def _detect_range(image: io.ImageData, pixels: NDArray) -> tuple[float, float]:
    """Return 0 to the white level if the file has one; else 0 to 1 if the values fit; else their extremes."""
    if image.pixels.dtype != bool and (white_level := image.get_white_level()):
        return 0, white_level
    low, high = float(pixels.min()), float(pixels.max())
    if low >= 0 and high <= 1:
        return 0, 1
    if low == high:
        raise ValueError(f"every pixel is {low:g}, so its range is unknown: pass --data-range")
    return low, high


def read_ground_truth(path: Path, data_range: tuple[float, float] | None) -> GroundTruth:
    """Read `path` without its alpha channel. Raise ValueError unless it contains one 2-D image that fits in memory."""
    image, *other_images = io.read_images(path)
    if other_images or image.get_length("B") * image.get_length("Z") > 1:
        raise ValueError("it is a stack or has several images; expected one 2-D image")
    max_values = get_max_decode_bytes(None) // DECODED_BYTES_PER_VALUE
    if image.pixels.size > max_values:
        raise ValueError(f"it has {image.pixels.size:,} values, but the limit is {max_values:,}: crop it")
    with io.convert_read_errors(path):
        pixels = np.ascontiguousarray(permute_axes(load_pixels(image.pixels), image.axes, "YXC"), np.float64)
    low, high = data_range or _detect_range(image, pixels)
    with np.errstate(invalid="ignore"):  # `simulate_case` reports values that are not finite
        pixels = (pixels - low) / (high - low)
    return GroundTruth(path, image, pixels, high - low, crc32(pixels.data))


def _load_operator(loader: MeasurementLoader, truth: GroundTruth) -> Operator:
    measurement = loader.load(truth.path, truth.image)
    return measurement.operator if measurement.known is None else Mask(load_pixels(measurement.known))


def _draw_mask(missing_fraction: float, seed: int, truth: GroundTruth) -> Operator:
    height, width, _ = truth.pixels.shape
    return create_random_mask((height, width), missing_fraction, (seed, truth.checksum, _MASK_STREAM))


class CaseFactory:
    """Creates the cases of each ground truth. Raises ValueError if a PSF or mask that they share is invalid."""

    def __init__(self, settings: EvaluationSettings) -> None:
        self._settings = settings
        self._noise_levels = settings.noise_levels or (DEFAULT_DEBLUR_NOISE if settings.task == "deblur" else NO_NOISE,)
        shared = RunSettings(
            settings.task, boundary=settings.boundary, kernel=settings.kernel, invert_mask=settings.invert_mask
        )
        variants = {psf: replace(shared, psf=psf) for psf in settings.psfs}
        variants |= {f"{factor}× {settings.kernel}": replace(shared, factor=factor) for factor in settings.factors}
        variants |= {mask: replace(shared, mask=mask) for mask in settings.masks}
        self._operator_factories: dict[str, Callable[[GroundTruth], Operator]] = {
            label: partial(_load_operator, MeasurementLoader(variant)) for label, variant in variants.items()
        }
        for fraction in settings.missing_fractions or (() if variants else (DEFAULT_MISSING_FRACTION,)):
            self._operator_factories[f"{100 * fraction:g}% missing"] = partial(_draw_mask, fraction, settings.seed)

    def iterate_cases(self, truth: GroundTruth) -> Iterator[tuple[str, Case]]:
        """Yield the label and the case of each operator at each noise level."""
        settings = self._settings
        seed = (settings.seed, truth.checksum, _NOISE_STREAM)
        for label, create_operator in self._operator_factories.items():
            operator = create_operator(truth)
            for level in dict.fromkeys(self._noise_levels):
                case = simulate_case(truth.pixels, operator, level.to_fraction(truth.range_width), seed)
                given_noise = None if settings.estimate_noise else case.noise
                yield f"{label}, noise {level}", replace(case, noise=given_noise, clips_result=settings.clip)
