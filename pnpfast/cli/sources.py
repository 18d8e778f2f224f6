"""The PSF that `pnpfast psf --sources` measures from the beads or stars of an image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import io
from ..core.extras import import_extra
from ..core.layout import permute_axes
from ..io.chunks import load_pixels
from ..io.metadata import TiffMetadata
from ..psf.kernels import stack_kernels
from ..psf.sources import SourceAverage, compute_source_average, describe_rejections

PLOT_GAMMA = 0.4


def _load_channels(image: io.ImageData) -> NDArray:
    """Return (C, Y, X) or (C, Z, Y, X), at the first time point."""
    labels = dict(zip(image.axes, image.file_axes or image.axes, strict=True))
    axes = "CZYX" if image.get_length("Z") > 1 and labels["Z"] != "T" else "CYX"
    index = tuple(slice(None if axis in axes else 1) for axis in image.axes)
    return permute_axes(load_pixels(image.pixels[index]), image.axes, axes)


def _describe_average(average: SourceAverage, image: io.ImageData) -> str:
    widths = list(zip("XYZ", average.fwhm[::-1], strict=False))
    text = "FWHM " + ", ".join(f"{width:.2f} in {axis.lower()}" for axis, width in widths) + " pixels"
    for sizes, unit in ((image.get_calibrated_pixel_size(), "µm"), (image.angular_pixel_size, "arcsec")):
        if all(axis in sizes for axis, _ in widths):
            text += f" ({', '.join(f'{width * sizes[axis]:.3g}' for axis, width in widths)} {unit})"
    count = len(average.positions)
    rejections = f"; rejected {describe_rejections(average.rejected_counts)}" if average.rejected_counts else ""
    return f"{text}, from {count} source{'' if count == 1 else 's'}{rejections}"


def _create_psf_image(averages: list[SourceAverage], image: io.ImageData) -> io.ImageData:
    kernels = stack_kernels([average.psf for average in averages]).astype(np.float32)
    spatial_axes = "ZYX"[1 - kernels.ndim :]
    axes = "C" + spatial_axes if len(kernels) > 1 else spatial_axes
    sizes = {axis: size for axis, size in image.get_calibrated_pixel_size().items() if axis in spatial_axes}
    return io.ImageData(
        permute_axes(kernels, "C" + spatial_axes, axes),
        axes,
        file_axes=axes,
        pixel_size=sizes,
        unit="µm" if sizes else "",
        angular_pixel_size=image.angular_pixel_size,
        tiff=TiffMetadata(imagej={} if sizes else None),  # a plain TIFF has only a print resolution
    )


def _save_plot(path: Path, channels: NDArray, averages: list[SourceAverage]) -> None:
    """Plot one row per channel: the sources that were used, the PSF's central sections, and its profiles."""
    figure_module = import_extra("matplotlib.figure", "a plot", "plot")
    column_count = channels.ndim
    figure = figure_module.Figure(figsize=(4 * column_count, 4 * len(averages)), layout="constrained")
    rows = figure.subplots(len(averages), column_count, squeeze=False)
    for (field_panel, *section_panels, profile_panel), channel, average in zip(rows, channels, averages, strict=True):
        projection = np.fmax.reduce(channel.reshape(-1, *channel.shape[-2:])).astype(np.float32)
        field_panel.imshow((projection - np.nanmedian(projection)).clip(0) ** PLOT_GAMMA, cmap="gray")
        field_panel.scatter(*average.positions[:, [-1, -2]].T, s=200, facecolors="none", edgecolors="tab:green")
        field_panel.set_title(f"sources used: {len(average.positions)}")
        psf = average.psf
        centre = [size // 2 for size in psf.shape]
        sections = {"xy": psf[centre[0]], "xz": psf[:, centre[1]]} if psf.ndim == 3 else {"xy": psf}
        for panel, (name, section) in zip(section_panels, sections.items(), strict=True):
            panel.imshow(section.clip(0) ** PLOT_GAMMA, cmap="magma", interpolation="nearest")
            panel.set_title(f"PSF, {name} section")
        for axis, name in enumerate("zyx"[-psf.ndim :]):
            profile = psf[(*centre[:axis], slice(None), *centre[axis + 1 :])] / psf.max()
            label = f"{name}: FWHM {average.fwhm[axis]:.2f}"
            profile_panel.plot(np.arange(len(profile)) - centre[axis], profile, marker=".", label=label)
        profile_panel.set(title="profiles", xlabel="pixels")
        profile_panel.legend()
    figure.savefig(path, dpi=100)


def measure_sources(
    image: io.ImageData, plot_path: Path | None, radius: int | Sequence[int] | None = None
) -> tuple[io.ImageData, str]:
    """Return the average source of each channel as a float32 image with the scale of `image`, and a summary.

    The summary has one line per channel. `radius` is as for `psf.average_sources`.

    Raises:
        ValueError: A channel has no usable source, or `plot_path` is given and Matplotlib is missing.
    """
    channels = _load_channels(image)
    averages, lines = [], []
    for index, channel in enumerate(channels):
        prefix = f"channel {index}: " if len(channels) > 1 else ""
        try:
            averages.append(compute_source_average(channel, radius))
        except ValueError as error:
            raise ValueError(f"{prefix}{error}") from error
        lines.append(prefix + _describe_average(averages[-1], image))
    if plot_path:
        _save_plot(plot_path, channels, averages)
    return _create_psf_image(averages, image), "\n".join(lines)
