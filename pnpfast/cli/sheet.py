"""A contact sheet of one crop, deblurred with several PSFs and strengths."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import ceil
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from .. import io
from ..core.memory import get_max_decode_bytes
from ..io.chunks import load_pixels
from ..tiling.eager import solve_tiles
from .estimated_psfs import format_candidate
from .image_job import ImageJob
from .inputs import list_companion_paths
from .jobs import list_input_files
from .measurement import Measurement, MeasurementLoader
from .previews import check_preview_output, convert_to_rgb8, extract_plane, get_central_span, write_preview
from .settings import RunSettings
from .solve_setup import SolveSetup

DEFAULT_CROP_SIDE = 200
CAPTION_HEIGHT = 22
GAP_WIDTH = 6
MAX_COLUMNS = 4


def _draw_sheet(cells: dict[str, NDArray]) -> NDArray:
    """Return a grid of the equally sized 8-bit RGB `cells`, each below its key."""
    font = ImageFont.load_default(14)
    height, width, _ = next(iter(cells.values())).shape
    caption_width = max(int(font.getlength(caption)) + 4 for caption in cells)
    column_width = max(width, caption_width) + GAP_WIDTH
    row_height = height + CAPTION_HEIGHT + GAP_WIDTH
    column_count = min(len(cells), MAX_COLUMNS)
    row_count = ceil(len(cells) / column_count)
    canvas = Image.new("RGB", (column_count * column_width, row_count * row_height), "white")
    for index, (caption, cell) in enumerate(cells.items()):
        row, column = divmod(index, column_count)
        left = column * column_width + GAP_WIDTH // 2
        top = row * row_height
        canvas.paste(Image.fromarray(cell), (left, top + CAPTION_HEIGHT))
        ImageDraw.Draw(canvas).text((left, top + 4), caption, "black", font)
    return np.asarray(canvas)


def _get_central_crop(image: io.ImageData) -> tuple[int, int, int, int]:
    columns, rows = (get_central_span(slice(0, image.get_length(axis)), DEFAULT_CROP_SIDE) for axis in "XY")
    return columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start


def _select_central_image(image: io.ImageData, is_volume: bool) -> io.ImageData:
    """Return only the central image of a batch and, unless `is_volume`, the central plane of a stack."""
    batch_axes = "B" if is_volume else "BZ"
    index = tuple(
        get_central_span(slice(0, length), 1 if axis in batch_axes else length)
        for axis, length in zip(image.axes, image.pixels.shape, strict=True)
    )
    return replace(image, pixels=image.pixels[index], alpha=None if image.alpha is None else image.alpha[index])


def _list_measurements(
    source: Path, image: io.ImageData, psf_names: Sequence[str], settings: RunSettings
) -> dict[str, Measurement]:
    """Return the blur of each of `psf_names`, or else of each estimated candidate, by its caption."""
    if psf_names:
        loaders = {name: MeasurementLoader(replace(settings, psf=name)) for name in psf_names}
        return {click.format_filename(name): loader.load(source, image) for name, loader in loaders.items()}
    loader = SolveSetup(settings).measurements
    candidates = loader.rank_psfs(source, _select_central_image(image, is_volume=False))
    return {format_candidate(candidate): loader.create_estimated_blur(candidate) for candidate in candidates}


def _render_crop(image: io.ImageData, measurement: Measurement, settings: RunSettings) -> tuple[NDArray, NDArray]:
    """Return the crop before and after restoration, as 8-bit RGB."""
    setup = SolveSetup(settings)
    job = ImageJob(_select_central_image(image, measurement.operator.volume), measurement, setup)
    solution = solve_tiles(job.problem).image
    before = extract_plane(load_pixels(job.image.pixels[job.region]), image.axes)
    after = extract_plane(job.create_result(solution).pixels, image.axes)
    return convert_to_rgb8(before, before, image), convert_to_rgb8(after, before, image)


def write_sheet(
    source: Path, output: Path, psf_names: Sequence[str], strengths: Sequence[float], settings: RunSettings
) -> str:
    """Write a crop of the first image of `source` and its result for each PSF and strength, and return a summary.

    The crop is `settings.crop`, or else the centre. Raises ValueError for a usage error, and `click.ClickException` if
    reading or writing fails.
    """
    companions = [path for name in psf_names for path in list_companion_paths(replace(settings, psf=name), source)]
    check_preview_output(output, {source, *list_input_files(source, *companions)})
    try:
        image = io.read_images(source, get_max_decode_bytes(settings.memory), settings.axes)[0]
    except ValueError as error:
        raise click.ClickException(str(error)) from error
    crop = settings.crop or _get_central_crop(image)
    cells: dict[str, NDArray] = {}
    measurements = _list_measurements(source, image, psf_names, settings)
    for caption, strength in product(measurements, strengths):
        before, after = _render_crop(image, measurements[caption], replace(settings, strength=strength, crop=crop))
        if strength != 1 or len(strengths) > 1:
            caption += f", strength {strength:g}"
        cells |= {"input": before, caption: after}
    profile = image.icc if image.get_length("C") == 3 else None
    write_preview(output, io.ImageData(_draw_sheet(cells), "YXC", icc=profile))
    return f"{output}: {len(cells) - 1} results for --crop {','.join(map(str, crop))}"
