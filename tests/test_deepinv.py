"""Tests of the adapter against the deepinv package, which the `dev` extra installs."""

import pytest
import torch

import pnpfast
from pnpfast.operators import Operator

from .support import compute_psnr, load_photograph, make_random_psf

dinv = pytest.importorskip("deepinv")
from pnpfast.deepinv import Reconstructor, convert_physics  # noqa: E402

X = torch.tensor(load_photograph(48, 48, colour=True)).permute(2, 0, 1).float().expand(2, -1, -1, -1).contiguous()
SIZE, physics = tuple(X.shape[1:]), dinv.physics
PADDINGS = ["valid", "circular", "reflect", "replicate", "constant", "zeros"]


def make_random_tensor(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) ** 4


FUSED_PHYSICS = {
    **{f"blur {p} {n}": physics.Blur(make_random_tensor(1, 1, n, 5), p) for p in PADDINGS for n in (3, 4)},
    "blur per image": physics.Blur(make_random_tensor(2, 3, 5, 5), "circular"),
    "fft": physics.BlurFFT(SIZE, make_random_tensor(1, 1, 4, 7)),
    **{
        f"{k} {p}": physics.Downsampling(SIZE, k, n, padding=p)
        for p in PADDINGS
        for k, n in (("bicubic", 2), ("gaussian", 3))
    },
    "decimation": physics.Downsampling(SIZE, None, 2),
    "inpainting": physics.Inpainting(SIZE, (make_random_tensor(*SIZE) > 0.05).float()),
    "demosaicing": physics.Demosaicing(SIZE),
}


@pytest.mark.parametrize("name", FUSED_PHYSICS)
def test_physics_converts_to_an_equal_builtin_operator(name):
    y = FUSED_PHYSICS[name].A(X)
    operator, gain = convert_physics(y, FUSED_PHYSICS[name])
    assert isinstance(operator, Operator)
    backprojection, expected = operator.adjoint(y * gain), FUSED_PHYSICS[name].A_adjoint(y)
    torch.testing.assert_close(backprojection[..., :48, :48], expected, rtol=1e-4, atol=1e-4)
    padded = torch.nn.functional.pad(X, (0, backprojection.shape[3] - 48, 0, backprojection.shape[2] - 48))
    torch.testing.assert_close(gain * operator.forward(padded), y, rtol=1e-4, atol=1e-5)


def test_volume_blur_converts_to_an_equal_operator():
    blur, x = physics.Blur(make_random_tensor(1, 1, 3, 4, 5), "circular"), make_random_tensor(1, 1, 6, 8, 9)
    operator, gain = convert_physics(blur.A(x), blur)
    torch.testing.assert_close(gain * operator.forward(x), blur.A(x))


@pytest.mark.parametrize(
    ("forward_model", "min_psnr"),
    [
        (FUSED_PHYSICS["blur valid 4"], 29),
        (FUSED_PHYSICS["blur per image"], 29),
        (FUSED_PHYSICS["bicubic circular"], 27),
        (FUSED_PHYSICS["gaussian valid"], 15),
        (FUSED_PHYSICS["inpainting"], 30),
        (physics.LinearPhysics(*[lambda x, **_: x * (0.5 + make_random_tensor(*SIZE))] * 2), 35),
        (physics.Downsampling((3, 47, 47), "bicubic", 2), 26),
    ],
)
def test_reconstructor_reaches_min_psnr(forward_model, min_psnr):
    torch.manual_seed(0)
    x = X[..., :47, :47] if getattr(forward_model, "imsize", None) == (3, 47, 47) else X
    forward_model.noise_model = physics.GaussianNoise(0.01)
    actual = Reconstructor()(forward_model(x), forward_model)
    assert actual.shape == x.shape
    assert compute_psnr(actual, x.numpy()) > min_psnr


def build_coil_maps(*shape):
    """Two smooth complex sensitivities whose squared magnitudes sum to 1."""
    angle = torch.linspace(0.2, 1.3, shape[-1]).expand(shape)
    return torch.stack([angle.cos() * torch.exp(1j * angle), angle.sin() * torch.exp(-2j * angle)])[None]


@pytest.mark.parametrize("options", [{}, {"channelwise": True}, {"dtype": torch.float64}, {"dtype": torch.cfloat}])
def test_compressed_sensing_has_lower_error_than_the_pseudoinverse(options):
    torch.manual_seed(0)
    x = X[..., :16, :16].to(options.get("dtype", torch.float32))
    measurement_count = 128 if "channelwise" in options else 384
    sensing = physics.CompressedSensing(measurement_count, (3, 16, 16), **options)
    sensing.noise_model = physics.GaussianNoise(0.01)
    actual = Reconstructor()(y := sensing(x), sensing)
    assert (actual.shape, actual.dtype) == (x.shape, x.dtype)
    assert (actual - x).norm() < 0.15 * (sensing.A_dagger(y) - x).norm()


@pytest.mark.parametrize("shape", [(48, 48), (4, 48, 48)], ids=["2-D", "3-D"])
def test_multi_coil_mri_has_higher_psnr_than_zero_filling(shape):
    torch.manual_seed(0)
    x = torch.stack([X[0, 0].expand(shape), 0.2 * X[0, 1].expand(shape)])[None]
    columns = torch.arange(48)
    mask = (((columns - 24).abs() < 4) | (columns % 3 == 0)).float().expand(shape)
    scanner = physics.MultiCoilMRI(mask, build_coil_maps(*shape), shape, three_d=len(shape) == 3)
    scanner.noise_model = physics.GaussianNoise(0.003)
    actual = Reconstructor()(y := scanner(x), scanner)
    assert actual.shape == x.shape
    assert compute_psnr(actual, x.numpy()) > compute_psnr(scanner.A_adjoint(y), x.numpy()) + 3


def test_stacked_physics_has_higher_psnr_than_each_part():
    torch.manual_seed(0)
    parts = [
        physics.Downsampling(SIZE, "bicubic", 3, noise_model=physics.GaussianNoise(0.005)),
        physics.Inpainting(SIZE, (make_random_tensor(*SIZE) > 0.4).float(), noise_model=physics.GaussianNoise(0.02)),
    ]
    stacked = physics.stack(*parts)
    y = stacked(X)
    best_alone = max(compute_psnr(Reconstructor()(y[index], part), X.numpy()) for index, part in enumerate(parts))
    assert compute_psnr(Reconstructor()(y, stacked), X.numpy()) > best_alone + 1


def test_stacked_physics_weights_each_part_by_its_noise():
    stacked = physics.stack(*(physics.Denoising(physics.GaussianNoise(sigma)) for sigma in (0.01, 0.02)))
    y = dinv.utils.TensorList([X, X + 0.1])
    actual = Reconstructor(denoiser="none", regularizer=pnpfast.HuberTV(weight=0))(y, stacked)
    torch.testing.assert_close(actual, X + 0.02, rtol=0, atol=1e-3)  # the mean with weights 4 and 1


@pytest.mark.parametrize("shape", [(6, 8, 3), (1, 3, 8, 8)], ids=["six channels", "volume"])
def test_measurements_are_always_channels_first(shape):
    x, mask = torch.full((1, *shape), 0.5), (make_random_tensor(*shape) > 0.01).float()
    torch.testing.assert_close(Reconstructor(denoiser="none")(x * mask, physics.Inpainting(shape, mask)), x)


def test_nonlinear_physics_is_refused():
    with pytest.raises(ValueError, match="needs linear physics"):
        Reconstructor()(X, physics.Haze())


def test_denoisers_are_interchangeable_with_deepinv():
    torch.manual_seed(0)
    kernel = torch.tensor(make_random_psf(7) / make_random_psf(7).sum()).float()
    blur = physics.BlurFFT(SIZE, kernel[None, None], noise_model=physics.GaussianNoise(0.01))
    y = blur(X)
    reconstructor = Reconstructor(denoiser=dinv.models.TVDenoiser(n_it_max=20))
    dpir = dinv.optim.DPIR(sigma=0.01, denoiser=pnpfast.builtin_denoiser())
    for model in (reconstructor, dpir):
        assert compute_psnr(model(y, blur).detach(), X.numpy()) > compute_psnr(y, X.numpy()) + 4


@pytest.mark.parametrize("network_type", [dinv.models.DRUNet, dinv.models.DnCNN])
def test_loaded_deepinv_weights_match_their_network(network_type, tmp_path):
    torch.manual_seed(0)
    network = network_type(pretrained=None).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    actual = pnpfast.load_denoiser(tmp_path / "weights.pth").bare(X[:1], 0.1)
    torch.testing.assert_close(actual, network(X[:1], 0.1), rtol=1e-3, atol=1e-4)
