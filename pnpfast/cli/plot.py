"""The plot of one solve: before with the PSF, after, residual and energy."""

from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ..core.regions import Region, to_relative
from ..io.chunks import Pixels, load_pixels
from .image_job import ImageJob
from .previews import convert_to_rgb8, extract_plane, get_central_span
from .psf_grids import create_preview, is_grid

PLOT_SIDE = 512


def _select_region(job: ImageJob) -> Region:
    """Return the central part of `job.region` that is plotted, with as many planes as the kernel has."""
    side = PLOT_SIDE // job.operator.factor
    max_lengths = {"Y": side, "X": side, "C": job.image.get_length("C"), "Z": job.operator.kernel_shape[0]}
    spans = zip(job.grid.axes, job.region, strict=True)
    return tuple(get_central_span(span, max_lengths.get(axis, 1)) for axis, span in spans)


def _compute_residual(job: ImageJob, region: Region, solution: NDArray) -> NDArray:
    """Return f − A u in the central plane of `region`, with NaN where it depends on pixels outside `region`."""
    axes = job.grid.axes
    operator = job.operator.with_boundary("reflect").select_region(region, job.data.shape, axes)
    prediction = np.asarray(operator.forward(solution, axes))
    residual = extract_plane(job.data[region] - prediction, axes).mean(2)
    margin_y, margin_x = (
        min(kernel_size // operator.factor // 2, length // 4)
        for kernel_size, length in zip(operator.kernel_shape[1:], residual.shape, strict=True)
    )
    interior = residual[margin_y : -margin_y or None, margin_x : -margin_x or None]
    return np.pad(interior, ((margin_y, margin_y), (margin_x, margin_x)), constant_values=np.nan)


def save_plot(path: Path, title: str, job: ImageJob, solution: Pixels, energy: NDArray) -> None:
    """Plot the central `PLOT_SIDE`² pixels of `solution`, which has the shape of `job.grid`, to the PNG file `path`.

    `energy` has shape (steps + 1, images), and is summed over the images.
    """
    axes = job.grid.axes
    input_region = _select_region(job)
    output_region = job.grid.to_result_region(to_relative(input_region, job.region))
    before = extract_plane(load_pixels(job.image.pixels[input_region]), axes)
    after = extract_plane(load_pixels(job.create_result(solution).pixels[output_region]), axes)
    residual = _compute_residual(job, input_region, load_pixels(job.crop_solution(solution)[output_region]))

    figure = Figure(figsize=(12, 11.5), layout="constrained")
    figure.suptitle(click.format_filename(title), parse_math=False)
    panels = figure.subplots(2, 2).ravel()
    for panel, name in zip(panels, ("before", "after", "residual: data − model", "energy"), strict=True):
        panel.set_title(name)
    before_panel, after_panel, residual_panel, energy_panel = panels
    before_panel.imshow(convert_to_rgb8(before, before, job.image), interpolation="nearest")
    after_panel.imshow(convert_to_rgb8(after, before, job.image), interpolation="nearest")

    residual_rms = np.sqrt(np.nansum(residual**2) / max(np.isfinite(residual).sum(), 1))
    limit = 3 * residual_rms or 1
    heatmap = residual_panel.imshow(residual, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    figure.colorbar(heatmap, shrink=0.8)

    if job.psfs:
        psf_panel = before_panel.inset_axes((0.76, 0.01, 0.23, 0.23), xticks=[], yticks=[])
        psf = job.psfs[0]
        picture = create_preview(psf) if is_grid(job.psfs) else psf.reshape(-1, *psf.shape[-2:]).max(0)
        psf_panel.imshow(picture, cmap="inferno", vmin=0, interpolation="nearest")
        psf_panel.set_title(f"PSF, {psf.shape[-1]} × {psf.shape[-2]}", size="small", backgroundcolor="white")

    total_energy = energy.sum(1)
    energy_panel.plot(total_energy, marker="o")
    energy_panel.set(xlabel="step", yscale="log" if total_energy.min() > 0 else "linear")
    figure.savefig(path, dpi=100, bbox_inches="tight")
