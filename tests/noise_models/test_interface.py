"""Properties that every noise model has."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pnpfast import Anneal, Blur, Variational, noise_models, psf, solve
from pnpfast.solver.loop import SolverLoop

from ..cases import NOISE_MODELS
from ..support import compute_psnr, load_photograph, smooth_image

BLUR = Blur(psf.gaussian(1.2), "reflect")
TRUTH = load_photograph(96, 80)
FAST_OPTIONS = {"denoiser": smooth_image, "method": Anneal(3)}


@pytest.fixture(params=NOISE_MODELS)
def case(request):
    return NOISE_MODELS[request.param]


def test_every_noise_model_has_a_test_case():
    assert {case.model_type for case in NOISE_MODELS.values()} == set(noise_models.NOISE_MODELS)


def test_noise_keyword_selects_the_model(case):
    with mock.patch.object(SolverLoop, "load_problem", autospec=True, side_effect=SolverLoop.load_problem) as spy:
        solve(case.simulate(TRUTH, 0), BLUR, noise=case.noise, max_iterations=0)
    problem = spy.call_args.args[1]
    assert [type(model) for model in problem.noise_models] == [case.model_type]


@pytest.mark.parametrize("method", [Anneal(8), Variational()], ids=["anneal", "variational"])
def test_solve_lowers_the_energy_and_removes_noise_from_the_data(case, method):
    blurred = BLUR.forward(TRUTH)
    f = case.simulate(blurred, 0)
    result = solve(f, BLUR, noise=case.noise, method=method)
    assert (np.diff(result.energy) <= 1e-6 * result.energy[1:]).all()
    assert compute_psnr(BLUR.forward(result.image), blurred) > compute_psnr(f, blurred) + 3


def test_batch_matches_single_solves(case):
    images = np.stack([gain * case.simulate(BLUR.forward(TRUTH), gain) for gain in (1, 50)])
    batched = solve(images, BLUR, noise=case.noise, axes="BYX", **FAST_OPTIONS)
    for image, actual in zip(images, batched.image, strict=True):
        assert_allclose(actual, solve(image, BLUR, noise=case.noise, **FAST_OPTIONS).image, atol=2e-3 * np.ptp(image))


def test_solve_matches_the_reference_backend(case, backend_options):
    f, options = case.simulate(TRUTH[:8, :12], 0), {"denoiser": smooth_image, "method": Anneal(1), "noise": case.noise}
    operator = Blur([[1, 2, 1]], "wrap")
    expected = solve(f, operator, backend="torch", device="cpu", **options)
    assert_allclose(solve(f, operator, **backend_options, **options).image, expected.image, atol=2e-3 * np.ptp(f))
