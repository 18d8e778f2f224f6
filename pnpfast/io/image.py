"""An image with the metadata of its file."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..core.regions import Region
from .chunks import Pixels, evaluate_view
from .interpolation import BicubicView
from .length_units import MICROMETRES_PER_UNIT
from .metadata import FitsSource, Optics, PhotoMetadata, TiffMetadata, ZarrMetadata

_FLIPPED_AXES = {2: "X", 3: "YX", 4: "Y", 6: "X", 7: "YX", 8: "Y"}
"""For each EXIF orientation, the axes to reverse after any transposition."""

MIN_PRINT_PIXEL_SIZE = 2.5
"""In micrometres: about 10,000 dpi. A larger size in the resolution tags of a photograph only scales its print."""


@dataclass(frozen=True)
class ImageData:
    """One image of a file. `ImageData(array, "YXC")` is enough to write an array."""

    pixels: Pixels  # in the file's own units, upright, without alpha
    axes: str  # the solver's letters; ends with "YXC" for a photograph, grey or colour
    alpha: Pixels | None = None  # with the same axes
    file_axes: str = ""  # tifffile's letters for the axes, if the file labels them
    pixel_size: dict[str, float] = field(default_factory=dict)  # along any of X, Y and Z
    unit: str = ""  # of `pixel_size`
    angular_pixel_size: dict[str, float] = field(default_factory=dict)  # in arcseconds, along X and Y or neither
    oversampling: float | None = None  # of a PSF: its pixels per detector pixel
    optics: Optics = field(default_factory=Optics)
    weights: Pixels | None = None  # with the same axes: the relative inverse variance, whose median is about 1

    stored_dtype: np.dtype | None = None  # the sample type in the file, if `pixels` has another; writers store it
    white_level: float | None = None  # if it is not the type's maximum, such as 4095 for 12 bits
    nodata: float | None = None  # the value that marks missing samples in the file; they are NaN in `pixels`
    is_linear: bool = False  # the values are proportional to light, as in camera RAW
    is_inverted: bool = False  # zero is displayed as white
    is_premultiplied: bool = False  # the colours are multiplied by alpha
    declares_rgb: bool | None = None  # None if the file does not state whether its samples are RGB

    factor: int = 1  # of a result: its width relative to its input's
    origin: tuple[int, int] = (0, 0)  # of a result: the input's row and column at which it starts
    provenance: dict[str, str] = field(default_factory=dict)  # of a result: for a FITS header or an OME annotation

    icc: bytes | None = None  # the colour profile
    exif: bytes | None = None
    xmp: bytes | None = None
    photo: PhotoMetadata = field(default_factory=PhotoMetadata)
    tiff: TiffMetadata = field(default_factory=TiffMetadata)
    zarr: ZarrMetadata = field(default_factory=ZarrMetadata)
    fits: FitsSource | None = None

    @property
    def sample_dtype(self) -> np.dtype:
        """The sample type in the file, in native byte order."""
        dtype = np.dtype(self.stored_dtype or self.pixels.dtype)
        return np.dtype(np.uint8 if dtype.kind == "b" else dtype.name)

    @property
    def is_rgb(self) -> bool:
        """Whether the first three channels are the red, green and blue samples of each pixel."""
        is_interleaved = self.file_axes.endswith("S") if self.file_axes else self.axes.endswith("YXC")
        has_rgb_channels = self.get_length("C") == 3 if self.declares_rgb is None else self.declares_rgb
        return is_interleaved and has_rgb_channels

    @property
    def samples(self) -> Pixels:
        """The pixels with alpha as their last channel."""
        return self.pixels if self.alpha is None else np.concatenate([self.pixels, self.alpha], self.axes.index("C"))

    def get_white_level(self) -> float | None:
        """Return the value of white in the units of `pixels`. Only 8- and 16-bit unsigned types imply one."""
        return self.white_level or {"uint8": 255, "uint16": 65535}.get(self.sample_dtype.name)

    def get_stored_samples(self) -> tuple[Pixels, str]:
        """Return `samples` and the file's letters for their axes. An S axis of length 1 is dropped."""
        file_axes = self.file_axes or self.axes.replace("B", "T").replace("YXC", "YXS")
        samples = self.samples
        if file_axes.endswith("S") and samples.shape[-1] == 1:
            return samples[..., 0], file_axes[:-1]
        return samples, file_axes

    def get_length(self, axis: str) -> int:
        """Return the length of `pixels` along the axis with the letter `axis`, or 1 if there is none."""
        return self.pixels.shape[self.axes.index(axis)] if axis in self.axes else 1

    def get_resolution(self, unit: str) -> tuple[float, float] | None:
        """Return the pixels per `unit`, such as "inch", along X and Y, or None if the file does not state them."""
        if self.unit not in MICROMETRES_PER_UNIT or not {"X", "Y"} <= self.pixel_size.keys():
            return None
        length = MICROMETRES_PER_UNIT[unit] / MICROMETRES_PER_UNIT[self.unit]
        return length / self.pixel_size["X"], length / self.pixel_size["Y"]

    def get_voxel_size(self) -> tuple[float, float] | None:
        """Return the z step and the pixel size in micrometres, or None if the file does not state them."""
        if self.unit not in MICROMETRES_PER_UNIT or not {"Z", "X"} <= self.pixel_size.keys():
            return None
        scale = MICROMETRES_PER_UNIT[self.unit]
        return self.pixel_size["Z"] * scale, self.pixel_size["X"] * scale

    def get_calibrated_pixel_size(self) -> dict[str, float]:
        """Return `pixel_size` in micrometres if it is a length in the scene. A print resolution gives no entries."""
        if self.unit not in MICROMETRES_PER_UNIT:
            return {}
        sizes = {axis: size * MICROMETRES_PER_UNIT[self.unit] for axis, size in self.pixel_size.items()}
        is_scientific = self.tiff.ome is not None or self.tiff.imagej is not None or self.zarr.is_ome or self.fits
        is_calibrated = "Z" in sizes or (is_scientific and self.unit != "inch")
        return sizes if is_calibrated or sizes.get("X", 0) < MIN_PRINT_PIXEL_SIZE else {}

    def apply_orientation(self, orientation: int) -> Self:
        """Return the upright image, for pixels that are stored with the EXIF `orientation`, from 1 to 8."""
        flipped_axes = tuple(self.axes.index(axis) for axis in _FLIPPED_AXES.get(orientation, ""))
        swapped_axes = {"X": "Y", "Y": "X"} if 5 <= orientation <= 8 else {}

        def orient_array(array: Pixels) -> Pixels:
            if swapped_axes:
                array = array.swapaxes(self.axes.index("Y"), self.axes.index("X"))
            return np.flip(array, flipped_axes)

        alpha = None if self.alpha is None else orient_array(self.alpha)
        pixel_size = {swapped_axes.get(axis, axis): size for axis, size in self.pixel_size.items()}
        return replace(self, pixels=orient_array(self.pixels), alpha=alpha, pixel_size=pixel_size)

    def create_result(
        self, pixels: Pixels, factor: int = 1, origin: tuple[int, int] = (0, 0), known: Pixels | None = None
    ) -> Self:
        """Return the restored `pixels` with this image's metadata and alpha, adjusted to their grid.

        `pixels` start at the (row, column) `origin` of this image and are enlarged by `factor`. No-data samples stay
        missing, except where the inpainting mask `known` (broadcast to this image) is False.
        """
        pixel_size = {axis: size / factor if axis in "YX" else size for axis, size in self.pixel_size.items()}
        result = replace(
            self,
            pixels=pixels,
            pixel_size=pixel_size,
            angular_pixel_size={axis: size / factor for axis, size in self.angular_pixel_size.items()},
            weights=None,
            stored_dtype=self.sample_dtype,
            factor=factor,
            origin=origin,
        )
        alpha = self.alpha
        if alpha is not None:
            enlarged = alpha if factor == 1 else evaluate_view(BicubicView(alpha, self.axes, factor))
            alpha = enlarged[result._get_region(self.axes, factor)]
            if self.is_premultiplied:
                pixels = np.where(alpha > 0, pixels, 0)
        if self.nodata is not None:
            missing = np.isnan(self.pixels) if known is None else np.isnan(self.pixels) & known
            pixels = np.where(result.replicate_to_grid(missing), np.float32(np.nan), pixels)
        return replace(result, pixels=pixels, alpha=alpha)

    def _get_region(self, axes: str, scale: int) -> Region:
        """Return the index of this result in an array on the input's grid enlarged by `scale`."""
        spans = {
            axis: slice(start * scale, (start + self.get_length(axis) // self.factor) * scale)
            for axis, start in zip("YX", self.origin, strict=True)
        }
        return tuple(spans.get(axis, slice(None)) for axis in axes)

    def replicate_to_grid(self, array: Pixels, axes: str | None = None) -> Pixels:
        """Crop `array` from the input's grid, and repeat its pixels to fit this result. `axes` default to its own."""
        axes = axes or self.axes
        array = array[self._get_region(axes, 1)]
        if self.factor > 1:
            for axis in "YX":
                array = array.repeat(self.factor, axes.index(axis))
        return array
