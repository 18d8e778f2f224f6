from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from PIL import Image

from pnpfast import io
from pnpfast.cli.masks import MaskFile
from pnpfast.io import chunks

from ..io.photo_files import create_noise
from ..support import compute_psnr, load_photograph

ROWS, COLUMNS = np.indices((48, 64))
COVERAGE = (3.5 - abs(ROWS - 10 - 0.45 * COLUMNS)).clip(0, 1)
STROKE = COVERAGE > 0
IMAGE = (255 * load_photograph(48, 64, colour=True)).round().astype(np.uint8)
BLACK, WHITE, RED, GREY = (0, 0, 0), (255, 255, 255), (255, 0, 0), (128, 128, 128)


def draw_stroke(background, colour, coverage=COVERAGE):
    return (np.multiply(background, 1 - coverage[..., None]) + coverage[..., None] * colour).round().astype(np.uint8)


def select_known(path, invert=False, image=None):
    image = image or io.ImageData(IMAGE, "YXC")
    return chunks.load_pixels(MaskFile(path, invert, 10**9).select_known_pixels(image))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy"])
@pytest.mark.parametrize(
    ("background", "colour", "invert"),
    [(WHITE, BLACK, False), (WHITE, RED, False), (RED, BLACK, False), (BLACK, WHITE, True), (BLACK, RED, True)],
)
def test_partly_covered_pixels_are_unknown(tmp_path, suffix, background, colour, invert):
    io.write_images(tmp_path / f"mask{suffix}", io.ImageData(draw_stroke(background, colour), "YXC"))
    assert_array_equal(select_known(tmp_path / f"mask{suffix}", invert), ~STROKE)


@pytest.mark.parametrize(
    ("mask", "invert"),
    [
        (~STROKE, False),
        (STROKE, True),
        (1 - COVERAGE + 1e-6 * np.sin(ROWS), False),
        (np.where(STROKE, np.nan, 1), False),
        (np.where(STROKE, np.nan, 0), True),
        (STROKE * (1 + COLUMNS % 5), True),
        (np.where(STROKE, 0, np.random.default_rng(0).binomial(4, 0.5, STROKE.shape) + 250), False),
    ],
    ids=["boolean", "inverted", "rounding-error", "nan", "inverted-nan", "labels", "noisy-white"],
)
def test_numeric_mask_conventions(tmp_path, mask, invert):
    np.save(tmp_path / "mask.npy", mask)
    assert_array_equal(select_known(tmp_path / "mask.npy", invert), ~STROKE)


def test_jpeg_ringing_away_from_stroke_is_known(tmp_path):
    Image.fromarray(draw_stroke(WHITE, BLACK)).save(tmp_path / "mask.jpg", quality=75)
    known = select_known(tmp_path / "mask.jpg")
    assert not known[COVERAGE > 0.15].any()
    assert known[abs(ROWS - 10 - 0.45 * COLUMNS) > 5].all()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
@pytest.mark.parametrize("hidden_colour", [BLACK, WHITE])
@pytest.mark.parametrize("opacity", [255, 100])
@pytest.mark.parametrize(
    ("colour", "invert"), [(BLACK, False), (BLACK, True), (RED, False), (RED, True), (GREY, False), (WHITE, True)]
)
def test_strokes_on_transparent_layer_are_unknown(tmp_path, suffix, hidden_colour, opacity, colour, invert):
    alpha = (opacity * COVERAGE).round().astype(np.uint8)[..., None]
    io.write_images(tmp_path / f"mask{suffix}", io.ImageData(draw_stroke(hidden_colour, colour, STROKE), "YXC", alpha))
    assert_array_equal(select_known(tmp_path / f"mask{suffix}", invert), ~STROKE)


@pytest.mark.parametrize(("background", "invert"), [(WHITE, False), (IMAGE, False), (BLACK, True)])
def test_holes_erased_from_opaque_layer_are_unknown(tmp_path, background, invert):
    alpha = (255 * (1 - COVERAGE)).round().astype(np.uint8)
    Image.fromarray(np.dstack([draw_stroke(background, BLACK, STROKE), alpha])).save(tmp_path / "mask.png")
    assert_array_equal(select_known(tmp_path / "mask.png", invert), ~STROKE)


@pytest.mark.parametrize(("background", "colour", "invert"), [(WHITE, BLACK, False), (BLACK, WHITE, True)])
def test_transparent_margin_of_black_and_white_mask_is_known(tmp_path, background, colour, invert):
    alpha = np.where(COLUMNS < 56, 255, 0).astype(np.uint8)
    Image.fromarray(np.dstack([draw_stroke(background, colour), alpha])).save(tmp_path / "mask.png")
    assert_array_equal(select_known(tmp_path / "mask.png", invert), ~STROKE | (alpha == 0))


def test_photograph_is_refused_as_mask(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "mask.png")
    with pytest.raises(ValueError, match="of the mask is grey"):
        select_known(tmp_path / "mask.png")


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("damage", [0, 255, np.nan])
@pytest.mark.parametrize(("invert", "advice"), [(False, "pass --invert-mask"), (True, "remove --invert-mask")])
def test_inverted_stack_mask_is_refused(tmp_path, monkeypatch, is_lazy, damage, invert, advice):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 4000 if is_lazy else chunks.CHUNK_BYTES)
    holes = np.stack([STROKE, STROKE[::-1]])
    pixels = np.where(holes[:, None], damage, create_noise(2, 3, 48, 64)).astype(np.float32)
    image = io.ImageData(da.from_array(pixels, 20) if is_lazy else pixels, "ZCYX")
    mask = (holes ^ invert).astype(np.uint8)
    tifffile.imwrite(tmp_path / "mask.tif", mask, photometric="minisblack", metadata={"axes": "ZYX"})
    with pytest.raises(ValueError, match=advice):
        select_known(tmp_path / "mask.tif", invert, image)
    assert_array_equal(select_known(tmp_path / "mask.tif", not invert, image), ~holes)


def test_flat_image_with_flat_damage_is_accepted(tmp_path):
    Image.fromarray(~STROKE).save(tmp_path / "mask.png")
    image = io.ImageData(draw_stroke(GREY, RED, STROKE), "YXC")
    assert_array_equal(select_known(tmp_path / "mask.png", image=image), ~STROKE)


def test_inpaint_refuses_inverted_soft_mask_then_removes_stroke(run):
    Image.fromarray(draw_stroke(IMAGE, RED)).save("in.png")
    Image.fromarray(draw_stroke(BLACK, WHITE)).save("mask.png")
    status, _, errors = run("inpaint in.png -o out.png --mask mask.png")
    assert (status, "pass --invert-mask" in errors, Path("out.png").exists()) == (1, True, False)
    assert run("inpaint in.png -o out.png --mask mask.png --invert-mask")[0] == 0
    assert compute_psnr(np.asarray(Image.open("out.png"))[STROKE] / 255, IMAGE[STROKE] / 255) > 20


def test_huge_mask_is_refused_from_its_shape(run):
    Image.fromarray(IMAGE).save("in.png")
    zarr.create_array("mask.zarr", shape=(400_000, 400_000), chunks=(4096, 4096), dtype="u1")
    status, _, errors = run("inpaint in.png -o out.png --mask mask.zarr")
    assert (status, "the mask has shape (400000, 400000), but needs (48, 64)" in errors) == (1, True)


def test_memory_flag_limits_mask_decoding(run):
    Image.fromarray(IMAGE).save("in.png")
    Image.new("1", (12000, 12000)).save("mask.png")
    status, _, errors = run("inpaint in.png -o out.png --mask mask.png --memory 700MB")
    assert (status, "raise --memory" in errors) == (2, True)
