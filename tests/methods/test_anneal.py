"""`Anneal` with a recurrent prior, which carries a state from one step to the next."""

from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pnpfast import Anneal, Blur, Solver, load_denoiser, psf, solve

from ..cases import NOISE_MODELS, OPERATORS
from ..support import add_noise, load_photograph

PLANAR_OPERATORS = [name for name, case in OPERATORS.items() if not case.operator.volume]


@pytest.fixture(scope="module")
def recurrent_prior(prior_paths):
    return load_denoiser(prior_paths["recurrent"], precision=torch.float32)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("name", PLANAR_OPERATORS)
def test_batch_matches_single_solves(recurrent_prior, name, colour):
    case, options = OPERATORS[name], {"denoiser": recurrent_prior, "method": Anneal(3)}
    images = np.stack([gain * add_noise(case.create_data(colour), 0.01 * gain, gain) for gain in (1, 3)])
    batched = solve(images, case.operator, axes="BYXC"[: images.ndim], **options)
    for image, actual in zip(images, batched.image, strict=True):
        assert_allclose(actual, solve(image, case.operator, **options).image, atol=2e-3 * image.max())


@pytest.mark.parametrize("noise_model", NOISE_MODELS)
def test_state_starts_at_zero_in_each_solve_and_is_carried_between_steps(recurrent_prior, noise_model):
    case, noise_case, refine = OPERATORS["blur fft"], NOISE_MODELS[noise_model], recurrent_prior.refine
    state_is_nonzero = []

    def record_state(x, correction, conditioning, state):
        state_is_nonzero.append(bool(state.any()))
        return refine(x, correction, conditioning, state)

    solver = Solver(case.operator, denoiser=recurrent_prior, method=Anneal(3), noise=noise_case.noise, device="cpu")
    f = noise_case.simulate(case.create_data(), 0)
    with mock.patch.object(recurrent_prior, "refine", record_state):
        first, second = solver(f), solver(f)
    assert state_is_nonzero == [False, True, True] * 2
    assert_array_equal(first.image, second.image)


@pytest.mark.parametrize(
    ("prior", "name", "expected"),
    [
        ("recurrent", "blur fft", 4),
        ("recurrent", "blur 3-D", 8),
        ("plain", "blur fft", 8),
        ("builtin", "blur fft", 8),
        ("builtin", "mask", 8),
    ],
)
def test_default_step_count_depends_on_the_weight_format(prior_paths, prior, name, expected):
    case = OPERATORS[name]
    assert solve(case.create_data(), case.operator, denoiser=load_denoiser(prior_paths[prior])).iterations == expected


def test_each_image_of_a_mixed_batch_takes_its_own_default_step_count(prior_paths):
    prior = load_denoiser(prior_paths["builtin"])
    prior.schedules = {name: table for name, table in prior.schedules.items() if not name.startswith("blur")}
    blur, stars = Blur(psf.gaussian(1.5), "reflect"), np.zeros((64, 64))
    stars[10::20, 10::20] = 50
    images = np.stack([add_noise(blur.forward(scene), 0.01) for scene in (load_photograph(64, 64), stars)])
    batched = solve(images, blur, axes="BYX", denoiser=prior)
    assert list(batched.iterations) == [4, 8]
    for image, actual in zip(images, batched.image, strict=True):
        assert_allclose(actual, solve(image, blur, denoiser=prior).image, atol=5e-3 * actual.max())


@pytest.mark.parametrize(("steps", "expected"), [(2, 2), (4, 4), (5, 0), (None, 0)])
def test_builtin_recurrent_prior_serves_up_to_four_steps(prior_paths, steps, expected):
    case, prior = OPERATORS["blur fft"], load_denoiser(prior_paths["builtin"])
    with mock.patch.object(prior, "refine", wraps=prior.refine) as refine:
        solve(case.create_data(), case.operator, denoiser=prior, method=Anneal(steps), noise=0.01, device="cpu")
    assert refine.call_count == expected
