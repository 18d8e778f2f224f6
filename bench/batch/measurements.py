"""The memory, time and quality of large jobs."""

import subprocess
from functools import partial
from statistics import median

import numpy as np
import tifffile
import zarr
from PIL import Image

import pnpfast
from pnpfast.core.regions import iterate_blocks, to_relative
from pnpfast.evaluation.metrics import compute_psnr
from pnpfast.solver.memory_model import estimate_peak_bytes

from ..common.backends import CPU
from ..common.report import Rows
from ..common.synthetic import SHAKE_PSF, create_gaussian_profile
from ..common.timing import measure_seconds
from .workspace import PNPFAST, Workspace, create_blurred_image, create_image_pair

TILE_OVERLAP = 140
"""Pixels beyond half of the side for which `measure_seams` budgets, so that the image is cut into four tiles."""


def _write_photo(workspace: Workspace) -> tuple[int, ...]:
    """Write the 24-megapixel "in.jpg", and return its shape."""
    image = create_blurred_image(3, workspace.scale_length(4000), workspace.scale_length(6000))
    Image.fromarray(image).save(workspace.directory / "in.jpg", quality=95)
    return image.shape


def measure_photo(workspace: Workspace) -> Rows:
    shape = _write_photo(workspace)
    yield {"shape": shape, **workspace.measure_deblur("in.jpg", "out.jpg")}


def measure_slide(workspace: Workspace) -> Rows:
    side = workspace.scale_length(16384)
    block = 256 * create_blurred_image(1, 2048, 2048).astype(np.uint16)
    array = zarr.create_array(workspace.directory / "in.zarr", shape=(side, side), chunks=block.shape, dtype="u2")
    for region in iterate_blocks(array.shape, block.shape):
        array[region] = block[to_relative(region, region)]
    yield {"shape": array.shape, **workspace.measure_deblur("in.zarr", "out.zarr")}


def measure_stack(workspace: Workspace) -> Rows:
    side = workspace.scale_length(1024)
    plane = 256 * create_blurred_image(1, side, side).astype(np.uint16)
    volume = np.stack([np.roll(plane, z, 0) for z in range(64)])
    tifffile.imwrite(workspace.directory / "in.tif", volume)
    plane_psf = pnpfast.psf.gaussian(2)
    volume_psf = create_gaussian_profile(4, radius=12)[:, None, None] * plane_psf
    for psf in (plane_psf, volume_psf):
        yield {"shape": volume.shape, "psf": psf.shape, **workspace.measure_deblur("in.tif", "out.tif", psf)}


def measure_scaling(workspace: Workspace) -> Rows:
    """The time per pixel of reading, solving and writing, without Python's start-up."""
    seconds_per_pixel = []
    for megapixels in (1, 10, 100):
        side = workspace.scale_length(1000 * megapixels**0.5)
        tifffile.imwrite(workspace.directory / "in.tif", create_blurred_image(3, side, side), tile=(512, 512))
        row = workspace.measure_deblur("in.tif", "out.tif")
        seconds_per_pixel.append(row["seconds in files"] / side**2)
        ratio = round(seconds_per_pixel[-1] / seconds_per_pixel[0], 2)
        yield {"side": side, **row, "times the first, per pixel": ratio}


def measure_seams(workspace: Workspace) -> Rows:
    """Four tiles against a whole solve. Their difference, amplified ten times, is saved as seams.png."""
    side = workspace.scale_length(2000)
    truth, f = create_image_pair(3, side, side)
    deblur = partial(pnpfast.deblur, f, SHAKE_PSF, method=pnpfast.Anneal(workspace.step_count))
    whole = np.asarray(deblur().image)
    tiled = np.asarray(deblur(memory=estimate_peak_bytes(1, 3, [side // 2 + TILE_OVERLAP] * 2, CPU)).image)
    difference = tiled - whole
    amplified = (128 + 10 * difference).clip(0, 255).astype(np.uint8)
    Image.fromarray(amplified).save(workspace.output_directory / "seams.png")
    line_rms = np.sqrt([np.mean(difference**2, (axis, 2)) for axis in (0, 1)])
    yield {
        "side": side,
        "dB whole": round(compute_psnr(whole, truth, 255), 3),
        "dB tiled": round(compute_psnr(tiled, truth, 255), 3),
        "RMS of the worst line at a seam": round(float(line_rms[:, side // 4 : -side // 4].max()), 2),
    }


def measure_directory(workspace: Workspace) -> Rows:
    """The complete command against a warmed-up loop over the same images in memory."""
    side = workspace.scale_length(256)
    images = workspace.write_small_images(200, side)
    deblur = partial(pnpfast.deblur, psf=SHAKE_PSF, method=pnpfast.Anneal(workspace.step_count))
    deblur(images[0])
    solver_seconds = sum(measure_seconds(partial(deblur, image), CPU) for image in images)
    row = workspace.measure_deblur("in", "out")
    ratio = round(row["seconds"] / solver_seconds, 2)
    yield {"side": side, **row, "solver's seconds": round(solver_seconds, 1), "ratio": ratio}


def measure_startup(workspace: Workspace) -> Rows:
    _write_photo(workspace)
    commands = {
        "--help": [*PNPFAST, "--help"],
        "--crop, 200²": workspace.prepare_command("in.jpg", "out.png", "--crop", "100,100,200,200"),
    }
    for name, command in commands.items():
        seconds = [round(measure_seconds(partial(subprocess.check_output, command), CPU), 3) for _ in range(5)]
        yield {"command": name, "seconds": median(seconds), "min seconds": min(seconds), "max seconds": max(seconds)}
