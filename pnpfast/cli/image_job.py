"""One image of an input file: the solver's data, options and tiles, and the result image."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from ..core.layout import permute_axes
from ..core.regions import Region, get_region_shape, to_relative
from ..io import ImageData
from ..io.chunks import Pixels, load_pixels, wrap_in_dask
from ..solver.options import SolveOptions
from ..tiling.grid import Grid
from ..tiling.holes import keeps_known_pixels
from ..tiling.known_pixels import copy_known_pixels
from ..tiling.subproblems import TiledProblem
from .data_view import DataView, decode_srgb, encode_srgb, get_srgb_white_level
from .measurement import Measurement
from .solve_setup import SolveSetup

MIN_INTEGER_NOISE = 0.25
"""Rounding to integers adds more noise than this, so a lower `--noise` is probably relative to a range of 0 to 1."""

CROP_MARGIN = 16
"""A crop is solved with this many pixels around it, plus the width of the PSF."""


@dataclass(frozen=True)
class _InpaintedView:
    """`restored` with the known pixels of `data` copied into each slice. It covers `region` of `data`."""

    restored: Pixels
    data: DataView
    region: Region
    saturation: float | None
    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        return get_region_shape(self.region)

    @property
    def ndim(self) -> int:
        return len(self.region)

    def __getitem__(self, index: Region) -> NDArray:
        spans = (range(axis.start, axis.stop)[part] for axis, part in zip(self.region, index, strict=True))
        data_index = tuple(slice(span.start, span.stop, span.step) for span in spans)
        block = np.array(load_pixels(self.restored[index]), self.dtype)
        copy_known_pixels(block, self.data[data_index], saturation=self.saturation)
        return block


def _check_volume_axes(image: ImageData) -> None:
    """Raise ValueError if a 3-D PSF cannot apply, because `image` has no Z axis or that axis is labelled as time."""
    labels = dict(zip(image.axes, image.file_axes or image.axes, strict=True))
    if labels.get("Z", "T") == "T":
        _, file_axes = image.get_stored_samples()
        raise ValueError(
            f"a 3-D PSF needs a Z axis, but its axes are {file_axes}: if they are mislabelled, name them, "
            "as in --axes ZYX"
        )


def _check_noise_units(image: ImageData, noise: float | None) -> None:
    dtype = image.pixels.dtype
    if dtype.kind in "iu" and noise and noise < MIN_INTEGER_NOISE:
        white_level = image.white_level or np.iinfo(dtype).max
        raise ValueError(
            f"--noise is in the file's own units, 0 to {white_level:.0f}: "
            f"for {noise:.1%} of that, pass {noise * white_level:.3g}"
        )


def _get_spacing(image: ImageData, voxel: tuple[float, float] | None) -> tuple[float, ...] | None:
    """Return the voxel's size along Z, Y and X relative to that along X, or None if it is unknown."""
    if voxel:
        z_step, pixel_size = voxel
        return z_step / pixel_size, 1.0, 1.0
    sizes = image.pixel_size
    if not {"Z", "X"} <= sizes.keys():
        return None
    return tuple(sizes.get(axis, sizes["X"]) / sizes["X"] for axis in "ZYX")


def _linearize_levels(options: SolveOptions, white_level: float) -> SolveOptions:
    """Return `options` with its saturation level and floor converted from sRGB to linear light."""
    if options.saturation not in ("auto", None):
        options = replace(options, saturation=float(decode_srgb(options.saturation, white_level)))
    if options.floor is not None:
        options = replace(options, floor=float(decode_srgb(options.floor, white_level)))
    return options


def _get_crop_region(image: ImageData, crop: tuple[int, int, int, int] | None, margins: dict[str, int]) -> Region:
    """Return the region of `crop`, widened by the `margins` of each axis and limited to the image."""
    bounds = {}
    if crop:
        left, top, width, height = crop
        if left >= image.get_length("X") or top >= image.get_length("Y"):
            raise ValueError(
                f"--crop starts outside the image, which is {image.get_length('X')} × {image.get_length('Y')}"
            )
        bounds = {"Y": (top, top + height), "X": (left, left + width)}
    region = []
    for axis, length in zip(image.axes, image.pixels.shape, strict=True):
        start, stop = bounds.get(axis, (0, length))
        margin = margins.get(axis, 0)
        region.append(slice(max(start - margin, 0), min(stop + margin, length)))
    return tuple(region)


class ImageJob:
    """The solve of one image.

    Attributes:
        image: The input.
        operator: Its measurement operator.
        psfs: The PSF of a blur, or one per channel.
        options: The solver's options for this image.
        data: The pixels as the solver takes them.
        region: The part of `image` that is restored: the crop, or all of it.
        origin: The row and column at which `region` starts.
        grid: The tiles, which cover `region` and a margin around a crop.
        problem: Creates the subproblem of each tile.
    """

    def __init__(self, image: ImageData, measurement: Measurement, setup: SolveSetup, reserved_bytes: int = 0) -> None:
        """Plan the tiles while files take `reserved_bytes`. Raise ValueError if the settings do not fit `image`."""
        settings = setup.settings
        self.image = image
        self.operator = measurement.operator
        self.psfs = measurement.psfs
        self.options = setup.options
        if self.operator.volume:
            _check_volume_axes(image)
            self.options = replace(self.options, spacing=_get_spacing(image, settings.voxel))
        if image.weights is not None:
            self.options = replace(self.options, weights=image.weights)
        _check_noise_units(image, settings.noise)
        if white_level := get_srgb_white_level(image, settings):
            self.options = _linearize_levels(self.options, white_level)

        known = measurement.known
        if known is not None:
            known = permute_axes(known, "ZYX"[-known.ndim :], image.axes)
        self.data = DataView(image, known, white_level)
        self._keeps_known_pixels = keeps_known_pixels(self.operator, self.options)
        self._saturation = settings.saturation

        self.region = _get_crop_region(image, settings.crop, {})
        self.origin = (self.region[image.axes.index("Y")].start, self.region[image.axes.index("X")].start)
        kernel_sizes = zip("ZYX", self.operator.kernel_shape, strict=True)
        margins = {axis: CROP_MARGIN + size // self.operator.factor for axis, size in kernel_sizes}
        self._window = _get_crop_region(image, settings.crop, margins)

        is_cropped = settings.crop is not None
        budget = setup.create_budget(reserved_bytes)
        self.grid = Grid(get_region_shape(self._window), image.axes, self.operator, budget, setup.device, is_cropped)
        self.problem = TiledProblem(
            self.data, self.operator, self.options, self.grid, self._window if is_cropped else None
        )

    @property
    def value_count(self) -> int:
        """The number of values that are solved for."""
        return prod(self.grid.result_shape)

    def crop_solution(self, solution: Pixels) -> Pixels:
        """Return the part of `solution`, which has the shape of `grid`, that corresponds to `region`."""
        return solution[self.grid.to_result_region(to_relative(self.region, self._window))]

    def create_result(self, solution: Pixels) -> ImageData:
        """Return the image to write for `solution`, which has the shape of `grid`. A Dask array stays lazy."""
        pixels = self.crop_solution(solution)
        if self.data.srgb_white_level:
            pixels = encode_srgb(pixels, self.data.srgb_white_level)
        if self._keeps_known_pixels:
            view = _InpaintedView(pixels, replace(self.data, srgb_white_level=None), self.region, self._saturation)
            is_loaded = isinstance(pixels, np.ndarray)
            pixels = view[(slice(None),) * view.ndim] if is_loaded else wrap_in_dask(view, pixels.chunks)
        return self.image.create_result(pixels, self.operator.factor, self.origin, self.data.known)
