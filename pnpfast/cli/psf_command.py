"""The command that writes the PSF of one input to a file."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from .. import io
from ..core.extras import import_extra
from ..core.memory import get_max_decode_bytes
from ..io import registry
from ..io.atomic import replace_atomically
from .estimated_psfs import create_psf_image, describe_candidate, rank_psfs
from .jobs import list_input_files
from .previews import check_preview_output, write_preview
from .settings import RunSettings
from .sources import measure_sources


def _scale_to_format(psf: io.ImageData, file_format: registry.Format) -> io.ImageData:
    """Give the peak the white level of a photo format, which stores integers."""
    if not (file_format.is_photo and file_format.dtypes):
        return psf
    if np.isnan(psf.pixels).any():
        raise click.ClickException("the blur varies across the frame, and a grid of PSFs needs floats: use .tif")
    dtype = np.dtype(file_format.dtypes[-1])
    return replace(psf, pixels=psf.pixels * (np.iinfo(dtype).max / psf.pixels.max()), stored_dtype=dtype)


def write_psf(
    source: Path, output: Path, model: str, sources: bool, radius: int | None, plot: bool, axes: str | None
) -> str:
    """Write the PSF of the first image of `source` to `output`, and return a summary. The arguments are the flags.

    Raises ValueError for a usage error, and `click.ClickException` if reading, measuring or writing fails.
    """
    if sources and model != "auto":
        raise ValueError("--model is for an estimated PSF: omit it with --sources")
    if (plot or radius) and not sources:
        raise ValueError("--plot and --radius need --sources; `pnpfast deblur --plot` draws an estimated PSF")
    if plot:
        import_extra("matplotlib", "--plot", "plot")
    file_format = registry.require_format(output)
    if file_format is registry.JPEG:
        raise ValueError(f"JPEG compression would distort the PSF in {output}: use .tif or .png")
    plot_path = output.with_name(f"{output.name}.plot.png") if plot else None
    for path in filter(None, (output, plot_path)):
        check_preview_output(path, {source, *list_input_files(source)})
    try:
        image = io.read_images(source, get_max_decode_bytes(None), axes)[0]
        if sources:
            with replace_atomically(plot_path) if plot_path else nullcontext() as temporary_path:
                psf, summary = measure_sources(image, temporary_path, radius)
        else:
            best = rank_psfs(image, RunSettings("deblur"), None, model=model)[0]
            psf, summary = create_psf_image([best.psf]), describe_candidate(best)
    except ValueError as error:
        raise click.ClickException(str(error)) from error
    write_preview(output, _scale_to_format(psf, file_format))
    return f"{output}: {summary}"
