"""The demo: a synthetic scene, blurred by camera shake and restored without its PSF."""

import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from ..io import ImageData
from ..operators import Blur
from ..tasks import deblur
from .previews import check_preview_output, write_preview

SCENE_SIDE = 320
PSF_SIDE = 25
NOISE_LEVEL = 2.0  # out of 255
GAP_WIDTH = 8

_SUPERSAMPLING = 3
_CAPTIONS = (("pnpfast", 0.43, 150), ("the energy can only fall,", 0.56, 54), ("whatever the denoiser does", 0.625, 42))
"""The text, the relative vertical position and the font size of each line."""


def _draw_scene(side: int) -> NDArray:
    """Return a (side, side, 3) image of random polygons and text, in 0 to 255."""
    rng = np.random.default_rng(5)
    canvas_side = _SUPERSAMPLING * side
    canvas = Image.new("RGB", (canvas_side, canvas_side), (70, 110, 140))
    draw = ImageDraw.Draw(canvas)
    radii = 12 / np.sqrt(rng.uniform(0.01, 1, 700))
    for radius in np.sort(radii)[::-1]:
        colour = rng.uniform(40, 200) + rng.normal(size=3) * (30, 15, 30)
        centre = rng.uniform(0, canvas_side, 2).tolist()
        vertex_count = int(rng.choice([3, 4, 40]))
        rotation = rng.uniform(0, 90)
        draw.regular_polygon((*centre, radius), vertex_count, rotation, tuple(colour.clip(15, 235).astype(int)))
    text_box = [fraction * canvas_side for fraction in (0.12, 0.32, 0.88, 0.68)]
    draw.rounded_rectangle(text_box, 30, (235, 230, 215))
    for text, relative_y, font_size in _CAPTIONS:
        position = (canvas_side / 2, relative_y * canvas_side)
        draw.text(position, text, (30, 30, 45), ImageFont.load_default(font_size), "mm")
    return np.asarray(canvas.reduce(_SUPERSAMPLING), np.float32)


def _create_motion_psf() -> NDArray:
    t = np.linspace(0, 5, 500)
    path = 2 * np.array([np.sin(1.3 * t) * t, 2 * t + np.cos(2 * t)])
    path -= path.mean(1, keepdims=True)  # an estimated PSF is centred too, so the result aligns with the scene
    trajectory, _, _ = np.histogram2d(path[0], path[1], np.arange(PSF_SIDE + 1) - PSF_SIDE / 2)
    return gaussian_filter(trajectory, 0.6)


def _compute_psnr(image: NDArray, truth: NDArray) -> float:
    return 10 * np.log10(255**2 / np.mean((image - truth) ** 2))


def write_demo(output: Path) -> str:
    """Write the scene, its blurred copy and the result side by side to `output`, and return a summary with PSNRs."""
    check_preview_output(output, set())
    psf = _create_motion_psf()
    margin = PSF_SIDE // 2
    scene = _draw_scene(SCENE_SIDE + 2 * margin)
    truth = scene[margin:-margin, margin:-margin]
    noise = NOISE_LEVEL * np.random.default_rng(0).normal(size=truth.shape)
    blurred = np.asarray(Blur(psf).forward(scene)) + noise

    start = time.perf_counter()
    restored = np.asarray(deblur(blurred).image)
    seconds = time.perf_counter() - start

    gap = np.full((SCENE_SIDE, GAP_WIDTH, 3), 255)
    comparison = np.hstack([truth, gap, blurred, gap, restored], dtype=np.float32)
    write_preview(output, ImageData(comparison, "YXC", stored_dtype=np.dtype(np.uint8)))
    before, after = _compute_psnr(blurred, truth), _compute_psnr(restored, truth)
    return f"{output}: the scene, blurred ({before:.1f} dB), and restored blind ({after:.1f} dB) in {seconds:.1f} s"
