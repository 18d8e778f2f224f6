"""Tile geometry, and tiled solves against untiled ones."""

import dask.array as da
import numpy as np
import pytest
import torch
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

import pnpfast
from pnpfast.core.memory import MemoryBudget
from pnpfast.solver.api import run_solve
from pnpfast.solver.memory_model import estimate_peak_bytes
from pnpfast.solver.options import SolveOptions
from pnpfast.tiling import eager, subproblems
from pnpfast.tiling.grid import Grid, blend_tiles

from ..support import add_noise, compute_psnr, make_random_psf, smooth_image

CPU = torch.device("cpu")
PSF = make_random_psf(7)
TRUTH = data.camera()[100:260] / 255
BLURRED = add_noise(pnpfast.Blur(PSF, "reflect").forward(TRUTH), 0.01)
FAST_OPTIONS = {"denoiser": smooth_image, "method": pnpfast.Anneal(3)}
MEMORY_BYTES = 24e6


def create_grid(shape, axes, operator, memory):
    return Grid(shape, axes, operator, MemoryBudget(memory, memory), CPU)


@given(st.integers(1, 4), st.integers(1, 500), st.integers(1, 500), st.integers(1, 3), st.floats(1.3e7, 1e8))
def test_tiles_fit_the_budget_and_blend_to_the_image(depth, height, width, factor, memory):
    grid = create_grid((height, depth, width), "YZX", pnpfast.Downsample(factor), memory * factor)
    image = np.random.default_rng(0).random(grid.result_shape, np.float32)
    weighted_tiles = {
        tile: grid.apply_blend_weights(tile, image[grid.to_result_region(grid.get_window(tile))]) for tile in grid.tiles
    }
    for tile in grid.tiles:
        rows, planes, columns = image[grid.to_result_region(grid.get_window(tile))].shape
        assert estimate_peak_bytes(planes, 1, [rows, columns], CPU) <= memory * factor
        core = grid.to_result_region(grid.get_core(tile))
        actual = blend_tiles(
            core,
            [(grid.get_blended_region(other), weighted_tiles[other]) for other in grid.find_contributing_tiles(core)],
        )
        assert abs(actual - image[core]).max() < 1e-6


def test_tiled_solve_matches_untiled_and_each_energy_decreases(monkeypatch):
    untiled, energies = pnpfast.deblur(BLURRED, PSF), []

    def solve(*arguments):
        energies.append((result := run_solve(*arguments)).energy)
        return result

    monkeypatch.setattr(eager, "run_solve", solve)
    tiled = pnpfast.deblur(BLURRED, PSF, memory=MEMORY_BYTES)
    assert len(energies) == 4
    assert (np.diff(energies) <= 0).all()
    assert_allclose(tiled.energy, np.sum(energies, 0))
    assert abs(compute_psnr(tiled.image, TRUTH) - compute_psnr(untiled.image, TRUTH)) < 0.02
    assert np.sqrt(((tiled.image - untiled.image) ** 2).mean(0)).max() < 1 / 255


@pytest.mark.parametrize("defect", ["none", "clipped", "holes", "alpha"])
def test_sampled_parameters_match_untiled_estimates(monkeypatch, defect):
    monkeypatch.setattr(subproblems, "SAMPLE_BLOCK_SIZE", 100)
    f = add_noise(pnpfast.Blur(pnpfast.psf.disk(4), "reflect").forward(data.astronaut()[:200, :300] / 1.0), 2)
    f = {"clipped": f.clip(None, 200), "alpha": np.dstack([f, 0 * f[..., 0] + 999])}.get(defect, f)
    f[50:70, 90:130] += np.nan if defect == "holes" else 0
    blur = pnpfast.Blur(pnpfast.psf.disk(3))
    grid = create_grid(f.shape, "YXC", blur, 4.8e7)
    _, shared = subproblems.TiledProblem(f, blur, SolveOptions(), grid).estimate_shared_parameters(grid.tiles[0])
    untiled, sampled = (pnpfast.solve(f, blur, max_iterations=0, **options) for options in ({}, vars(shared.options)))
    assert untiled.model_error > 0.5
    assert_allclose(
        [sampled.noise, sampled.model_error, *sampled.energy],
        [untiled.noise, untiled.model_error, *untiled.energy],
        1e-3,
    )
    assert shared.options.saturation == (200 if defect == "clipped" else None)


@pytest.mark.parametrize("memory", [MEMORY_BYTES, 9e7])
@pytest.mark.parametrize("noise", [None, [0.01, 0.02, 0.03]])
def test_tiled_stack_keeps_one_range_and_per_plane_noise(memory, noise):
    stack = np.stack([BLURRED, add_noise(0.2 * BLURRED, 0.02), 3 * BLURRED])
    untiled, tiled = (
        pnpfast.deblur(stack, PSF, noise=noise, memory=budget, **FAST_OPTIONS) for budget in (None, memory)
    )
    assert_allclose(tiled.noise, untiled.noise, rtol=1e-4)
    assert (tiled.energy.shape, tiled.stopped) == (untiled.energy.shape, untiled.stopped)
    assert (
        compute_psnr(tiled.image, untiled.image) > 50
        if memory == MEMORY_BYTES
        else np.allclose(tiled.image, untiled.image, atol=1e-4)
    )


@pytest.mark.parametrize(
    "task",
    [
        lambda **options: pnpfast.upscale(BLURRED[::2, ::2], 2, **options),
        lambda **options: pnpfast.inpaint(BLURRED, add_noise(0 * BLURRED, 1) > 0, **options),
        lambda **options: pnpfast.deblur(
            torch.tensor(BLURRED)[None, None], PSF, weights=TRUTH + 0.1, model_error=0.01, **options
        ),
        lambda **options: pnpfast.deblur(BLURRED.T.reshape(-1, 16, 10), np.ones((3, 3, 3)), **options),
    ],
    ids=["upscale", "inpaint", "weighted tensor", "volume"],
)
def test_every_task_is_tiled(task):
    untiled, tiled = task(**FAST_OPTIONS), task(memory=MEMORY_BYTES, **FAST_OPTIONS)
    assert (type(tiled.image), tiled.image.shape) == (type(untiled.image), untiled.image.shape)
    assert tiled.energy[0] != untiled.energy[0]
    assert compute_psnr(tiled.image, np.asarray(untiled.image)) > 40


def test_weighted_tiles_are_as_accurate_as_the_whole():
    """Under uneven weights and little noise, the truncated data step differs between the two by more than seams."""
    results = (
        pnpfast.deblur(BLURRED, PSF, weights=TRUTH + 0.1, memory=x, **FAST_OPTIONS) for x in (None, MEMORY_BYTES)
    )
    untiled, tiled = (compute_psnr(result.image, TRUTH) for result in results)
    assert tiled > untiled - 0.05


def test_unmeasured_tile_is_filled_and_reported():
    result = pnpfast.deblur(np.where(np.arange(512) < 300, np.nan, BLURRED), PSF, memory=MEMORY_BYTES, **FAST_OPTIONS)
    assert np.isfinite(result.image).all()
    assert "no measured pixel" in result.stopped


def test_out_of_memory_error_retries_with_smaller_tiles(monkeypatch):
    def solve(f, *arguments):
        if f.size > 30_000:
            raise torch.OutOfMemoryError
        return run_solve(f, *arguments)

    untiled = pnpfast.deblur(BLURRED, PSF, **FAST_OPTIONS)
    monkeypatch.setattr(eager, "run_solve", solve)
    assert compute_psnr(pnpfast.deblur(BLURRED, PSF, **FAST_OPTIONS).image, untiled.image) > 55


def test_budget_below_the_smallest_tile_is_refused():
    with pytest.raises(ValueError, match="even the smallest tiles"):
        pnpfast.deblur(BLURRED, PSF, memory=1e6)


@pytest.mark.parametrize("image", [BLURRED, np.stack([BLURRED, 2 * BLURRED]), BLURRED[:40, :40]])
def test_dask_input_gives_a_lazy_result(image):
    started = []
    with Callback(start=started.append):
        lazy = pnpfast.deblur(da.from_array(image, 100), PSF, memory=MEMORY_BYTES, **FAST_OPTIONS)
    expected = pnpfast.deblur(image, PSF, memory=MEMORY_BYTES, **FAST_OPTIONS)
    assert (started, type(lazy.image)) == ([], da.Array)
    pixels, energy = da.compute(lazy.image, lazy.energy, scheduler="synchronous")
    assert_array_equal(pixels, expected.image)
    assert_allclose(energy, expected.energy)


@pytest.mark.parametrize("colour", [False, True])
def test_tiled_solve_with_a_recurrent_prior_matches_untiled(prior_paths, colour):
    f = np.dstack([BLURRED, 0.8 * BLURRED, BLURRED**2]) if colour else BLURRED
    options = {"denoiser": pnpfast.load_denoiser(prior_paths["recurrent"]), "method": pnpfast.Anneal(3)}
    untiled, tiled = (
        pnpfast.deblur(f, PSF, memory=budget, **options) for budget in (None, (1 + colour) * MEMORY_BYTES)
    )
    assert tiled.energy[0] != untiled.energy[0]
    assert compute_psnr(tiled.image, untiled.image) > 40
