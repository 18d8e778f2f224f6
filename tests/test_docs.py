"""Every example in the manual runs, on small substitutes for the files and arrays that it names."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import zarr
from astropy.io import fits
from PIL import Image
from safetensors.torch import save_file
from scipy import ndimage

import pnpfast

from .support import load_photograph, make_random_psf

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
PYTHON_EXAMPLES = [
    (name, code) for name, page in PAGES.items() for code in re.findall(r"```python\n(.*?)```", page, re.S)
]
# Excluded: synopses, which have upper-case placeholders, and commands that need a running Dask scheduler.
COMMANDS = sorted(
    {
        line
        for page in PAGES.values()
        for line in re.findall(r"^pnpfast (.*?)(?: +#.*)?$", "".join(re.findall(r"```\w*\n.*?```", page, re.S)), re.M)
        if not re.search(r"[A-Z]{3}|--scheduler", line)
    }
)


def simulate_point_sources(shape, *positions):
    scene = np.zeros(shape)
    scene[tuple(zip(*positions, strict=True))] = 1e5
    return np.random.default_rng(0).poisson(ndimage.gaussian_filter(scene, 1.5) + 100).astype(np.float32)


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image, psf, known = (
        load_photograph(48, 64, colour=True),
        make_random_psf(5),
        np.random.default_rng(0).random((48, 64)) < 0.7,
    )
    field, stack = simulate_point_sources((48, 64), (24, 40), (10, 9)), simulate_point_sources((8, 24, 24), (4, 12, 12))
    for directory in ("scans", "night"):
        Path(directory).mkdir()
    for name in ("shaken.jpg", "small.png", "torn.tif", "scans/one.png"):
        Image.fromarray((255 * image).astype(np.uint8)).save(name)
    Image.new("RGB", (2450, 1540), "grey").save("big.jpg")
    Image.fromarray((255 * psf / psf.max()).astype(np.uint8)).save("shaken_psf.png")
    Image.fromarray(known).save("known.png")
    tifffile.imwrite("bead.tif", pnpfast.psf.gaussian((1, 1, 1)).astype(np.float32))
    metadata = {"axes": "ZYX", "spacing": 0.2, "unit": "um"}
    tifffile.imwrite("stack.tif", stack, imagej=True, resolution=(10, 10), metadata=metadata)
    for name, values in (("field.fits", field), ("night/one.fits", field), ("psf.fits", pnpfast.psf.gaussian(1.5))):
        fits.writeto(name, values)
    for name in ("slide.zarr", "slide.ome.zarr"):
        zarr.save_array(name, image.mean(2))
    layers = {"model.0.weight": torch.zeros(2, 1, 3, 3), "model.2.weight": torch.zeros(1, 2, 3, 3)}
    save_file(layers, "dncnn.safetensors")
    arrays = {"image": image, "psf": psf, "known": known, "field": field, "stack": stack, "raw": image[..., 1]}
    return arrays | {"np": np, "torch": torch, "pnpfast": pnpfast}


@pytest.mark.parametrize(
    ("page", "code"), PYTHON_EXAMPLES, ids=[f"{name}-{k}" for k, (name, _) in enumerate(PYTHON_EXAMPLES)]
)
def test_python_example_runs(namespace, page, code):
    if "import deepinv" in code:
        pytest.importorskip("deepinv")
    exec(code, namespace)
    results = [value for value in namespace.values() if isinstance(value, pnpfast.Result)]
    assert all(np.isfinite(np.asarray(x)).all() for x in [r.image for r in results] or [namespace["x"].detach()])


@pytest.mark.parametrize("line", COMMANDS)
def test_command_example_succeeds(namespace, line):
    with pytest.raises(SystemExit) as exit_info:
        import_module("pnpfast.cli").main(shlex.split(line))
    assert exit_info.value.code == 0
