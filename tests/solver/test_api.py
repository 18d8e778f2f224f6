"""The public contract of `solve` and the three tasks: arrays, units, batches, stopping and errors."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pnpfast
from pnpfast import Anneal, Blur, Conv, Discrepancy, GradientDescent, HuberTV, Prox, deblur, inpaint, solve, upscale
from pnpfast.denoisers.loading import BUILTIN_PATH

from ..support import add_noise, compute_psnr, load_photograph, make_random_psf, smooth_image

FLOAT32_PRIOR = pnpfast.load_denoiser(BUILTIN_PATH, precision=torch.float32)
PSF = make_random_psf(5)
GREY = add_noise(Blur(PSF, "reflect").forward(load_photograph(40, 36)), 0.01)
COLOUR = add_noise(Blur(PSF, "reflect").forward(load_photograph(40, 36, colour=True)), 0.01)


def test_result_has_the_documented_fields():
    result = deblur(GREY, PSF, method=Anneal(8))
    assert (result.image.shape, result.image.dtype, result.full.shape) == ((40, 36), np.float32, (44, 40))
    assert_array_equal(result.image, result.full[2:-2, 2:-2])
    assert (result.energy.shape, result.energy.dtype, result.steps.shape) == ((9,), np.float64, (8,))
    assert (result.iterations, result.stopped) == (8, "the schedule is complete")
    assert (deblur(GREY, PSF, noise=0.01).noise, result.model_error) == pytest.approx((0.01, 0))


@pytest.mark.parametrize("size", [(2, 2), (3, 4), (4, 5)])
def test_frame_is_not_shifted_for_any_psf_size(size):
    impulse = np.zeros(size)
    impulse[size[0] // 2, size[1] // 2] = 1
    assert_allclose(deblur(GREY, impulse, noise=0, denoiser=smooth_image).image, GREY, atol=3e-3)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(">u2"),
        lambda x: x.astype(np.float16),
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: x.tolist(),
    ],
)
def test_result_is_independent_of_dtype_byte_order_and_strides(convert):
    image = (255 * COLOUR).clip(0, 255).astype(np.uint8)
    assert_array_equal(
        deblur(convert(image), PSF, denoiser=smooth_image).image, deblur(image, PSF, denoiser=smooth_image).image
    )


def test_result_has_the_input_layout():
    method = Anneal(8)
    expected, planar = deblur(COLOUR, PSF, method=method).image.transpose(2, 0, 1), COLOUR.transpose(2, 0, 1)
    assert_array_equal(deblur(planar, PSF, axes="CYX", method=method).image, expected)
    assert_array_equal(deblur(planar.T[None], PSF, axes="ZXYC", method=method).image[0].T, expected)
    result = deblur(torch.tensor(planar[None], requires_grad=True), PSF, method=method)
    assert_array_equal(result.image[0].numpy(), expected)
    assert (result.energy.shape, result.iterations.tolist(), len(result.stopped)) == ((9, 1), [8], 1)


@pytest.mark.parametrize("method", [Anneal(), Prox(), Conv()])
def test_inputs_are_never_modified(method):
    arrays = [torch.rand(1, 1, 12, 12) for _ in range(3)]
    arrays[0][..., 3, 4] = torch.nan
    before = [x.clone() for x in arrays]
    options = {"denoiser": lambda x, sigma: x.mul_(0.9), "method": method, "data_range": (0, 1), "max_iterations": 3}
    deblur(arrays[0], PSF, boundary="wrap", weights=arrays[1], start=arrays[2], **options)
    torch.testing.assert_close(arrays, before, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("gain", "offset"), [(255, 0), (1e-12, 0), (1e12, 0), (30, -1000)])
def test_result_is_equivariant_under_gain_and_offset(gain, offset):
    def solve_scaled(gain, offset, **options):
        return deblur(gain * GREY + offset, PSF, denoiser=smooth_image, **options)

    def solve_with_settings(gain, offset):
        settings = {"regularizer": HuberTV(0.002 * gain, 0.02 * gain), "method": Prox(1, gamma=0.1 * gain)}
        return solve_scaled(
            gain, offset, noise=0.01 * gain, floor=0.3 * gain + offset, start=offset, max_iterations=5, **settings
        )

    for call in (solve_scaled, solve_with_settings):
        plain, scaled = call(1, 0), call(gain, offset)
        assert_allclose((scaled.image - offset) / gain, plain.image, atol=1e-3)
        assert_allclose(scaled.energy / gain**2, plain.energy, rtol=2e-3)
        assert scaled.noise / gain == pytest.approx(plain.noise, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "expected_iterations"),
    [
        ({"method": Anneal(5), "denoiser": FLOAT32_PRIOR}, 5),
        ({"method": Prox(), "denoiser": smooth_image}, None),
        ({"method": GradientDescent(), "stop": Discrepancy(1.2)}, None),
    ],
)
def test_batch_matches_single_solves(options, expected_iterations):
    images = np.stack([GREY, 90 * add_noise(GREY, 0.05), GREY.clip(0, 0.6), np.where(GREY < 0.2, np.nan, GREY)])
    batched = deblur(images, PSF, axes="BYX", **options)
    for index, image in enumerate(images):
        single = deblur(image, PSF, **options)
        assert_allclose(batched.image[index], single.image, atol=2e-3 * np.nanmax(image))
        assert (batched.iterations[index], batched.stopped[index]) == (single.iterations, single.stopped)
        assert not batched.steps[single.iterations :, index].any()
    if expected_iterations is None:  # a stop rule ends the images at different steps
        assert len(set(batched.iterations)) > 1
    else:
        assert batched.iterations.tolist() == [expected_iterations] * len(images)
        assert batched.steps.any(0).all()


def test_stack_shares_one_range_and_volume_is_one_image():
    stack, denoiser_inputs = np.stack([GREY, GREY / 10]), []
    result = deblur(stack, PSF, denoiser=lambda x, sigma: denoiser_inputs.append(x) or x, method=Anneal(8))
    assert result.energy.shape == (9, 2)
    assert denoiser_inputs[-1][1].std() / denoiser_inputs[-1][0].std() == pytest.approx(0.1, rel=0.3)
    truth, psf = np.stack([load_photograph(20 + z, 20)[z:] for z in range(0, 12, 2)]), np.reshape([1, 3, 1], (3, 1, 1))
    blurred = Blur(psf, "reflect").forward(truth)
    result = deblur(blurred, psf, boundary="reflect", noise=0, spacing=(2, 1, 1), method=Anneal(8))
    assert result.energy.shape == (9,)
    assert compute_psnr(result.image, truth) > compute_psnr(blurred, truth) + 5


def test_nan_infinity_masks_and_zero_weights_all_mean_unmeasured():
    known = np.random.default_rng(0).random(GREY.shape) < 0.8
    expected = deblur(np.where(known, GREY, np.nan), PSF).image
    assert compute_psnr(expected, load_photograph(40, 36)) > compute_psnr(GREY, load_photograph(40, 36)) + 2
    assert_array_equal(deblur(np.where(known, GREY, -np.inf), PSF).image, expected)
    assert_array_equal(deblur(np.ma.array(GREY, mask=~known), PSF).image, expected)
    assert_array_equal(deblur(np.where(known, GREY, 1e9), PSF, weights=known).image, expected)


def test_opaque_alpha_does_not_affect_the_colour_channels():
    with_alpha = deblur(np.dstack([COLOUR, np.ones(GREY.shape)]), PSF).image
    assert compute_psnr(with_alpha[..., :3], deblur(COLOUR, PSF).image) > 45
    assert_allclose(with_alpha[..., 3], 1, atol=5e-3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 1), (9, 11, 3)])
def test_constant_image_stays_constant(shape):
    image = np.full(shape, 7.0)
    for result in (deblur(image, PSF), upscale(image, 3), inpaint(image, np.ones(shape[:2], bool))):
        assert_allclose(result.image, 7, rtol=1e-5)
        assert result.stopped == "the schedule is complete"


def test_floor_bounds_the_result_from_below():
    f = add_noise(Blur(PSF, "wrap").forward((load_photograph(40, 36) > 0.75) * 1.0), 0.01)
    unconstrained, constrained = (
        deblur(f, PSF, boundary="wrap", denoiser=smooth_image, noise=0.01, floor=floor).image.min()
        for floor in (None, 0)
    )
    assert unconstrained < -0.05 < -1e-3 < constrained


class RowSelection:
    """Selects every second row and doubles it. The adjoint is correct for `gain` = 2."""

    def __init__(self, gain=2):
        self.gain = gain

    def forward(self, u):
        return 2 * u[..., ::2, :]

    def adjoint(self, r):
        return self.gain * torch.stack([r, 0 * r], -2).flatten(-3, -2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: deblur(GREY * np.nan, PSF), "no pixel that is both finite and measured"),
        (lambda: deblur(GREY[:0], PSF), "empty"),
        (lambda: deblur(GREY[0], PSF), "cannot tell the axes"),
        (lambda: deblur(GREY + 1j, PSF), "real numbers"),
        (lambda: deblur("photo.png", PSF), "must be an array"),
        (lambda: deblur(GREY, PSF, axes="YXC"), "does not fit"),
        (lambda: deblur(GREY, [[1, -1]]), "sums to 0"),
        (lambda: deblur(GREY, [[1, np.nan]]), "NaN"),
        (lambda: deblur(COLOUR, np.ones((3, 3, 3))), "one PSF per channel"),
        (lambda: deblur(COLOUR, [PSF, PSF]), "2 PSFs for an image with 3"),
        (lambda: deblur(GREY, PSF, boundary="circular"), "boundary must be"),
        (lambda: deblur(GREY, PSF, noise=-1), "noise must be finite, and zero or more"),
        (lambda: deblur(GREY, PSF, noise=[1, 2]), "2 values for 1"),
        (lambda: deblur(GREY, PSF, weights=-GREY), "weights must be"),
        (lambda: deblur(GREY, PSF, data_range=(1, 0)), "low under high"),
        (lambda: deblur(GREY, PSF, start=GREY[1:]), "start has shape"),
        (lambda: deblur(GREY, PSF, floor=np.nan), "floor must be"),
        (lambda: deblur(GREY, PSF, spacing=(1, 1, 1)), "spacing needs 2"),
        (lambda: deblur(GREY, PSF, stop="never"), "stop must be"),
        (lambda: deblur(GREY, PSF, method="prox"), "method must be"),
        (lambda: deblur(GREY, PSF, regularizer=0.1), "regularizer must be"),
        (lambda: deblur(GREY, PSF, backend="cuda"), "backend must be"),
        (lambda: deblur(GREY, PSF, device="gpu"), "cannot use device"),
        (lambda: deblur(GREY, PSF, denoiser="weights.pth"), "load_denoiser"),
        (lambda: deblur(GREY, PSF, denoiser=lambda x, sigma: x[0]), "input's shape"),
        (lambda: upscale(GREY, 1.5), "whole number"),
        (lambda: upscale(np.broadcast_to(0.0, (10**4, 10**4)), 64), "solve it in parts"),
        (lambda: inpaint(GREY, np.ones((3, 3))), r"the mask has shape \(3, 3\), but needs \(40, 36\)"),
        (lambda: inpaint(GREY, GREY), "soft mask"),
        (lambda: solve(GREY, PSF), r"Blur\(psf\)"),
        (lambda: solve(GREY, RowSelection(gain=1)), "adjoint is wrong"),
        (lambda: deblur(GREY, PSF, denoiser="none", method=Prox()), "needs a denoiser"),
        (lambda: deblur(GREY, np.ones((2, 1, 3, 3))), "2 PSFs for a batch of 1"),
        (lambda: deblur(GREY, PSF, noise=pnpfast.PoissonGaussian(gain=-1)), "gain must be finite, and zero or more"),
        (lambda: deblur(GREY, PSF, noise=pnpfast.PoissonGaussian(offset=[1, 2])), "one for each of 1"),
        (lambda: solve(GREY, RowSelection(), noise=pnpfast.PoissonGaussian()), "own operators"),
        (lambda: solve(COLOUR[..., :2], pnpfast.Bayer()), "three channels"),
        (lambda: Anneal(0), "steps must be"),
        (lambda: Conv(alpha=2), "at most 1"),
        (lambda: HuberTV(epsilon=0), "above 0"),
        (lambda: pnpfast.psf.gaussian(1e6), "at most 4095"),
    ],
)
def test_invalid_input_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("leading_shape", "axes"), [((), "YXC"), ((1,), "BYXC"), ((1, 5), "BZYXC")])
def test_channels_last_tensor_needs_axes(leading_shape, axes):
    image = torch.from_numpy(COLOUR).expand(*leading_shape, -1, -1, -1)
    with pytest.raises(ValueError, match=f"axes='{axes}' for channels last"):
        deblur(image, PSF)
    actual = deblur(image, PSF, axes=axes, denoiser=smooth_image, data_range=(0, 1)).image
    expected = deblur(COLOUR, PSF, denoiser=smooth_image, data_range=(0, 1)).image
    assert_allclose(actual, np.broadcast_to(expected, image.shape), atol=1e-4)


def test_narrow_tensor_with_many_channels_is_solved_given_axes():
    image = torch.from_numpy(COLOUR)
    assert deblur(image, PSF, axes="CYX", denoiser=smooth_image).full.shape == (40, 40, 7)
