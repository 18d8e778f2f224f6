"""Commands that estimate, refine, save or combine PSFs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data

import pnpfast
from pnpfast.psf import disk, gaussian, motion

from ..support import add_noise, draw_shake_psf

SCENE = data.astronaut()[:320:2, 100:420:2]


def save_capture(path, psf):
    Path(path).parent.mkdir(exist_ok=True)
    pixels = add_noise(pnpfast.Blur(psf, "reflect").forward(SCENE), 1)
    Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)).save(path)


def read_pixels(path):
    return np.asarray(Image.open(path)).astype(int)


def test_each_file_gets_its_own_psf_and_resumes(run):
    save_capture("in/a.png", disk(4))
    save_capture("in/b.png", motion(12, 40))
    Image.fromarray(SCENE).save("in/c.png")
    command = "deblur in -o out --steps 1 --report report.json"
    assert run(command)[0] == 0
    (first,), (second,), (third,) = (x["notes"] for x in json.loads(Path("report.json").read_text())["images"])
    assert float(first.removeprefix("estimated PSF: disk:")) == pytest.approx(4, abs=0.25)
    assert_allclose(np.array(second.removeprefix("estimated PSF: motion:").split(","), float), [12, 40], rtol=0.06)
    assert third.startswith("no blur was found")
    assert_array_equal(read_pixels("out/c.png"), SCENE)
    assert "3 of 3 inputs were already done" in run(command)[1]


@pytest.mark.parametrize("psf", [disk(4), draw_shake_psf()], ids=["disk", "shake"])
def test_saved_psf_reproduces_the_result(run, psf):
    save_capture("in.png", psf)
    assert run("deblur in.png -o blind.png --steps 1 --save-psf --plot")[0] == 0
    assert run("psf in.png -o psf.png")[0] == 0
    assert Path("blind.png.plot.png").exists()
    for name in ("blind.png.psf.tif", "psf.png"):
        assert run(f"deblur in.png -o given.png --steps 1 --psf {name}")[0] == 0
        assert abs(read_pixels("given.png") - read_pixels("blind.png")).mean() < 0.2


def test_refine_psf_corrects_a_model(run):
    save_capture("in.png", disk(4))
    _, output, _ = run("deblur in.png -o out.png --steps 1 --psf disk:5 --refine-psf")
    assert float(re.search(r"disk:([\d.]+)", output)[1]) == pytest.approx(4, abs=0.25)


def test_sheet_shows_the_candidates(run):
    save_capture("in.png", disk(4))
    assert "5 results" in run("sheet in.png --steps 1 --crop 40,40,48,48")[1]


def test_repeated_psf_gives_one_per_channel(run):
    np.save("in.npy", SCENE[:40, :40].astype(np.float32))
    flags = "--psf gaussian:1 --psf disk:2 --psf gaussian:2 --steps 1 --save-psf"
    assert run(f"deblur in.npy -o out.npy {flags}")[0] == 0
    expected = pnpfast.deblur(np.load("in.npy"), [gaussian(1), disk(2), gaussian(2)], method=pnpfast.Anneal(1))
    assert_allclose(np.load("out.npy"), expected.image, atol=0.01)
    assert_allclose(tifffile.imread("out.npy.psf.tif").max((1, 2)), [psf.max() for psf in expected.psf], rtol=1e-6)


def test_psf_command_averages_sources(run):
    scene = np.zeros((96, 96))
    scene[[20, 25, 70, 66], [20, 70, 30, 72]] = 1e5
    np.save("stars.npy", add_noise(pnpfast.Blur(gaussian(1.5), "reflect").forward(scene) + 100, 3))
    status, output, _ = run("psf stars.npy -o psf.tif --sources --radius 6 --plot")
    assert status == 0 and "from 4 sources" in output and Path("psf.tif.plot.png").exists()
    assert_allclose(tifffile.imread("psf.tif"), gaussian(1.5), atol=1e-3)


@pytest.mark.parametrize(
    ("command", "expected_status", "message"),
    [
        ("deblur in.png -o out.png --refine-psf", 2, "needs the rough PSF"),
        ("deblur stack.npy -o out.npy", 1, "one 2-D image"),
        ("psf in.png -o in.png", 2, "an input"),
        ("psf in.png -o psf.jpg", 2, "JPEG compression"),
        ("psf in.png -o psf.tif --plot", 2, "need --sources"),
        ("psf missing.png -o psf.tif", 1, "missing.png"),
    ],
)
def test_invalid_command_is_refused(run, command, expected_status, message):
    Image.fromarray(SCENE).save("in.png")
    np.save("stack.npy", np.zeros((6, 96, 96)))
    status, _, error = run(command)
    assert status == expected_status and message in error
