"""`Solver`: reuse of workspaces, iteration over steps, threads and pickling."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pnpfast import Anneal, Blur, Downsample, Mask, Solver, builtin_denoiser, deblur, solve
from pnpfast.solver.loop import SolverLoop

from ..support import add_noise, load_photograph, make_random_psf, smooth_image

BLUR = Blur(make_random_psf(5))
IMAGES = [add_noise(load_photograph(24, 20), 0.01 * (k + 1), k) for k in range(4)]


def test_solver_reuses_its_loop_and_matches_solve(monkeypatch):
    expected = [solve(f, BLUR, denoiser=smooth_image).image for f in IMAGES]
    constructor_calls, initialize = [], SolverLoop.__init__
    monkeypatch.setattr(SolverLoop, "__init__", lambda *args: constructor_calls.append(1) or initialize(*args))
    solver = Solver(BLUR, denoiser=smooth_image)
    assert_array_equal([solver(f).image for f in IMAGES], expected)
    assert solver(IMAGES[0], noise=0.5).noise == pytest.approx(0.5)
    assert len(constructor_calls) == 1
    assert solver(IMAGES[0][:9]).image.shape == (9, 20)


@pytest.mark.parametrize("operator", [BLUR, Mask(IMAGES[0] > 0.3) @ BLUR, Downsample(2)])
@pytest.mark.parametrize("denoiser", [None, smooth_image, builtin_denoiser()], ids=["default", "function", "network"])
def test_used_solver_can_be_pickled(operator, denoiser):
    solver = Solver(operator, denoiser=denoiser, noise=0.02)
    expected = solver(IMAGES[0]).image
    assert_array_equal(pickle.loads(pickle.dumps(solver))(IMAGES[0]).image, expected)


def test_threads_and_unfinished_iterations_can_share_a_solver():
    solver = Solver(BLUR, denoiser=smooth_image, method=Anneal(8))
    expected = [solver(f).image for f in IMAGES]
    with ThreadPoolExecutor(4) as pool:
        assert_allclose([result.image for result in pool.map(solver, IMAGES * 3)], expected * 3, atol=1e-5)
    interleaved = list(zip(*map(solver.steps, IMAGES), strict=True))
    assert [results[0].iterations for results in interleaved] == list(range(1, 9))
    assert_array_equal([result.image for result in interleaved[-1]], expected)
    next(solver.steps(IMAGES[1]))
    assert_array_equal(solver(IMAGES[0]).image, expected[0])


def test_global_torch_state_is_unchanged():
    def get_global_state():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_num_threads()
        return torch.get_rng_state().tolist(), torch.get_default_dtype(), modes

    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            before = get_global_state()
            for operator in (BLUR, BLUR @ Mask(np.ones((28, 24)))):
                assert all(get_global_state() == before for _ in Solver(operator).steps(IMAGES[0]))
            assert get_global_state() == before


def test_each_image_of_a_batch_has_its_own_psf_and_noise():
    kernels, levels = np.stack([make_random_psf(5, k) for k in range(4)]), [0.01, 0.02, 0.03, 0.04]
    batched = solve(np.stack(IMAGES), Blur(kernels[:, None]), noise=levels, axes="BYX", denoiser=smooth_image)
    for image, f, kernel, level in zip(batched.image, IMAGES, kernels, levels, strict=True):
        assert_allclose(image, solve(f, Blur(kernel), noise=level, denoiser=smooth_image).image, atol=1e-3)
    tiled = deblur(np.stack(IMAGES), kernels[:, None], noise=levels, axes="BYX", denoiser=smooth_image, memory=7e5)
    assert tiled.full.shape == tiled.image.shape
    assert_allclose(tiled.image, batched.image, atol=1e-3)
