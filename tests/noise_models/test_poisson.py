"""The Poisson-Gaussian model: its parameters, flux conservation, ringing and faint structure."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from bench import science
from bench.common import specimens
from pnpfast import Anneal, Blur, GradientDescent, HuberTV, PoissonGaussian, Prox, deblur, psf, upscale

from ..support import add_noise, load_photograph, smooth_image

MOFFAT_PSF = psf.moffat(4)


def simulate_specimen(create_scene=specimens.draw_nuclei, shape=(96, 96), kernel=MOFFAT_PSF, photons=300, sky=20):
    rng = np.random.default_rng(0)
    return specimens.simulate_specimen(rng, create_scene(rng, shape), kernel, photons, sky)


def test_gain_background_and_noise_are_estimated_for_each_channel():
    f = simulate_specimen(specimens.draw_filaments, (256, 256), photons=1000).f
    model = deblur(np.dstack([f, 3 * f - 50]), MOFFAT_PSF, max_iterations=0).photons
    assert_allclose(model.gain, [1, 3], rtol=0.15)
    assert_allclose(model.background, [120, 310], rtol=0.015)
    assert_allclose(model.read, np.sqrt(24) * np.array([1, 3]), rtol=0.1)


def test_given_model_is_used_and_returned_model_reproduces_the_result():
    f = simulate_specimen().f
    given = deblur(
        f, MOFFAT_PSF, noise=PoissonGaussian(gain=2, offset=100, read=3, background=110), denoiser=smooth_image
    )
    assert (given.noise, given.photons.gain) == pytest.approx((np.sqrt(29), 2))
    assert given.image.min() >= 110 - given.noise / 10
    estimated = deblur(f, MOFFAT_PSF, denoiser=smooth_image)
    assert_allclose(
        deblur(f, MOFFAT_PSF, noise=estimated.photons, denoiser=smooth_image).image, estimated.image, rtol=1e-2
    )


def test_photographs_and_given_noise_levels_stay_gaussian():
    f = simulate_specimen().f
    for image, options in [
        (load_photograph(), {}),
        (np.dstack([f] * 3), {}),
        (f, {"noise": 5}),
        (f, {"method": Prox()}),
    ]:
        assert deblur(image, MOFFAT_PSF, max_iterations=0, **options).photons is None


@pytest.mark.parametrize("denoiser", [None, "none"])
@pytest.mark.parametrize("create_scene", [specimens.draw_nuclei, specimens.draw_filaments, specimens.draw_stars])
def test_flux_is_conserved_without_ringing(create_scene, denoiser):
    scene = simulate_specimen(create_scene, photons=3000)
    result = deblur(scene.f, MOFFAT_PSF, denoiser=denoiser)
    assert (result.image - scene.background).sum() == pytest.approx((scene.truth - scene.background).sum(), rel=0.01)
    assert result.image.min() > scene.background - result.noise
    assert scene.compute_psnr(result.image) > scene.compute_psnr(scene.f) + 2
    assert (np.diff(result.energy) <= 1e-6 * result.energy[1:]).all()


def test_faint_line_is_preserved_beside_a_bright_source():
    scene, kernel = np.zeros((96, 96)), psf.gaussian(1.5)
    scene[20:76, 60] = 1
    line = 40 / ndimage.convolve(scene, kernel).max()
    scene[48, 46] = 1e4 * 40 / line / kernel.max()
    f = np.random.default_rng(0).poisson(line * ndimage.convolve(scene, kernel) + 20)
    image = deblur(f, kernel).image - 20
    profile = image[40:57, 56:65].mean(0)
    assert profile.argmax() == 4
    assert profile.sum() == pytest.approx(line, rel=0.15)
    assert image[43:54, 41:52].sum() == pytest.approx(line * scene[48, 46], rel=0.01)


def test_volume_background_excludes_out_of_focus_light():
    kernel = psf.widefield(1.2, 520, (0.2, 0.1), 1.33, planes=15)
    scene = simulate_specimen(shape=(16, 32, 32), kernel=kernel, sky=1)
    result = deblur(scene.f, kernel, denoiser=smooth_image, method=Anneal(2))
    assert np.quantile(ndimage.uniform_filter(scene.f, 4), 0.05) > scene.background + 2
    assert result.photons.background == pytest.approx(scene.background, abs=1.5)
    assert np.mean((Blur(kernel).forward(result.full) - scene.f) ** 2 / (scene.f - 96)) < 1.3


@pytest.mark.parametrize("denoiser", [None, "none"])
def test_bright_volume_is_improved(denoiser):
    kernel = psf.widefield(1.2, 520, (0.2, 0.1), 1.33, planes=15)
    scene = simulate_specimen(specimens.draw_nuclei, (16, 32, 32), kernel, photons=2000, sky=3)
    assert scene.compute_psnr(deblur(scene.f, kernel, denoiser=denoiser).image) > scene.compute_psnr(scene.f) + 9


def test_mixed_batch_matches_single_solves(backend_options):
    images = np.stack(
        [simulate_specimen(specimens.draw_stars, (16, 24), np.ones((1, 1))).f, add_noise(load_photograph(16, 24), 0.02)]
    )
    images[0, :, 4:] = add_noise(np.full((16, 20), 120.0), 1)
    images[0, 8, 2] = 3000
    options = {"denoiser": smooth_image, "method": Anneal(1), "boundary": "wrap"}
    batched = deblur(images, [[1, 2, 1]], axes="BYX", **options, **backend_options)
    assert [model is None for model in batched.photons] == [False, True]
    for image, actual in zip(images, batched.image, strict=True):
        assert_allclose(actual, deblur(image, [[1, 2, 1]], **options).image, atol=2e-3 * np.ptp(image))


def test_result_is_equivariant_under_gain_and_offset():
    f = simulate_specimen().f
    plain, scaled = (deblur(x, MOFFAT_PSF, denoiser=smooth_image).image for x in (f, 1e-6 * f - 1e-3))
    assert_allclose((scaled + 1e-3) * 1e6, plain, rtol=5e-3)


@pytest.mark.parametrize("degrade", [lambda f: f.clip(0, 700), lambda f: np.where(f % 1 < 0.2, np.nan, f)])
def test_saturated_and_missing_pixels_are_filled_in(degrade):
    scene = simulate_specimen(specimens.draw_stars, photons=1000, kernel=psf.gaussian(1.5))
    result = deblur(degrade(scene.f), psf.gaussian(1.5), noise=PoissonGaussian())
    assert result.noise == pytest.approx(24**0.5, rel=0.25)
    assert (result.image - scene.background).sum() == pytest.approx((scene.truth - scene.background).sum(), rel=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (5, 9), (20, 20)])
def test_constant_image_stays_constant(shape):
    for task, argument in ((deblur, MOFFAT_PSF), (upscale, 2)):
        assert_allclose(task(np.full(shape, 7.0), argument, noise=PoissonGaussian()).image, 7, rtol=1e-4)


def test_background_may_be_below_the_data_minimum():
    truth = 50 + 900 * load_photograph()
    f = np.random.default_rng(0).poisson(Blur(MOFFAT_PSF, "reflect").forward(truth))
    result = deblur(f, MOFFAT_PSF, noise=PoissonGaussian())
    assert result.photons.background < truth.min()
    assert np.std(result.image - truth) < 0.85 * np.std(f - truth)


@pytest.mark.parametrize("f", [add_noise(load_photograph(24, 24), 0.02), simulate_specimen(shape=(24, 24)).f])
def test_solve_without_denoiser_minimises_the_energy(f):
    noise = PoissonGaussian() if f.max() > 9 else 0.02
    options = {"noise": noise, "regularizer": HuberTV(0.002 * np.ptp(f)), "boundary": "wrap"}
    gradient_descent = deblur(f, psf.gaussian(1), method=GradientDescent(), stop=None, max_iterations=3000, **options)
    variational = deblur(f, psf.gaussian(1), denoiser="none", **options)
    assert variational.stopped == "the energy settled"
    assert 0.97 < variational.energy[-1] / gradient_descent.energy[-1] < 1.001


def test_tiles_share_one_noise_model_and_match_untiled():
    scene, options = simulate_specimen(specimens.draw_filaments, (200, 330), psf.gaussian(1.2)), {"method": Anneal(2)}
    tiled = deblur(scene.f, scene.psf, memory=2.2e7, **options)
    assert tiled.full.shape == scene.f.shape
    assert tiled.photons.gain == pytest.approx(1, rel=0.2)
    whole = deblur(scene.f, scene.psf, noise=tiled.photons, **options)
    assert scene.compute_psnr(tiled.image) == pytest.approx(scene.compute_psnr(whole.image), abs=0.05)


def test_sparse_sources_in_a_large_frame_select_photon_noise():
    f = np.random.default_rng(0).normal(100, 3, (1500, 1500))
    f[724:729, 724:729] += 2000
    assert deblur(f, np.ones((3, 3)), max_iterations=0).photons.background == pytest.approx(100, abs=3)


@pytest.mark.parametrize("name", ["bars", "hst_galaxies.fits.gz", "sdss_ic3478.fits"])
def test_real_captures_conserve_flux_without_ringing(data_directory, name):
    f, kernel = next(
        files for capture_name, *files in science.read_captures(data_directory / "real") if capture_name == name
    )
    metrics = science.measure_flux_conservation(f, kernel)
    assert metrics["flux, blurred again"] == pytest.approx(1, abs=0.01)
    assert metrics["deepest ring"] < 0.5


def test_psf_with_negative_noise_is_supported():
    kernel = np.pad(psf.gaussian(1.5), 6)
    scene = simulate_specimen(specimens.draw_stars, kernel=kernel, photons=5000)
    result = deblur(scene.f, add_noise(kernel, 0.003 * kernel.max()), noise=PoissonGaussian())
    assert scene.compute_psnr(result.image) > scene.compute_psnr(scene.f) + 5
