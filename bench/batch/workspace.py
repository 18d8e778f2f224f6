"""Creates inputs in a temporary directory, and runs `pnpfast deblur` on them."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.signal import fftconvolve

from pnpfast.evaluation.timing import time_call

from ..common.backends import CPU
from ..common.report import Row
from ..common.synthetic import SHAKE_PSF, add_noise, create_scene

PNPFAST = [sys.executable, "-m", "pnpfast"]
MAX_UNIQUE_SIDE = 2048

PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""Prints a command's peak memory in KiB. It is a separate, small process, as a child inherits its parent's peak."""


def create_image_pair(channel_count: int, height: int, width: int) -> tuple[NDArray, NDArray]:
    """Return a scene and its blurred, noisy copy, as (H, W, C) on the 0 to 255 scale."""
    margin = len(SHAKE_PSF) // 2
    scene = 255 * create_scene(channel_count, height + 2 * margin, width + 2 * margin, CPU)[0].permute(1, 2, 0).numpy()
    blurred = fftconvolve(scene, SHAKE_PSF[..., None], "valid")
    return scene[margin:-margin, margin:-margin], add_noise(blurred, 2.55).numpy()


def create_blurred_image(channel_count: int, height: int, width: int) -> NDArray:
    """Return a uint8 image, which repeats beyond MAX_UNIQUE_SIDE. A grey one has no channel axis."""
    _, blurred = create_image_pair(channel_count, min(height, MAX_UNIQUE_SIDE), min(width, MAX_UNIQUE_SIDE))
    block = blurred.round().clip(0, 255).astype(np.uint8)
    padding = ((0, height - block.shape[0]), (0, width - block.shape[1]), (0, 0))
    return np.pad(block, padding, "wrap").squeeze()


@dataclass(frozen=True)
class Workspace:
    directory: Path  # temporary; `source` and `target` are relative to it
    output_directory: Path  # for the files that are kept
    step_count: int | None
    scale: float

    def scale_length(self, length: float) -> int:
        return round(length * self.scale)

    def write_small_images(self, image_count: int, side: int) -> list[NDArray]:
        """Write colour PNG files to the directory "in", and return their pixels."""
        (self.directory / "in").mkdir()
        images = np.split(create_blurred_image(3, side, side * image_count), image_count, 1)
        for index, image in enumerate(images):
            Image.fromarray(image).save(self.directory / f"in/{index:03}.png")
        return images

    def prepare_command(self, source: str, target: str, *flags: str, psf: NDArray = SHAKE_PSF) -> list[str]:
        """Write `psf` to a file, and return the command that deblurs `source` with it."""
        np.save(self.directory / "psf.npy", psf)
        paths = [self.directory / source, "-o", self.directory / target, "--psf", self.directory / "psf.npy"]
        step_flags = ["--steps", str(self.step_count)] if self.step_count else []
        return [*PNPFAST, "deblur", *map(str, paths), *step_flags, *flags]

    def measure_deblur(self, source: str, target: str, psf: NDArray = SHAKE_PSF) -> Row:
        """Run the command with its default settings in a new process."""
        report_path = self.directory / "report.json"
        command = self.prepare_command(source, target, "--report", str(report_path), psf=psf)
        stdout, seconds = time_call(
            lambda: subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *command]), CPU
        )
        peak_bytes = 1024 * int(stdout.split()[-1])
        entries = json.loads(report_path.read_text("utf-8"))["images"]
        return {
            "peak GB": round(peak_bytes / 1e9, 2),
            "seconds": round(seconds, 1),
            "seconds in files": round(sum(entry["seconds"] for entry in entries), 2),
            "tiles": sum(entry["tiles"] for entry in entries),
        }
