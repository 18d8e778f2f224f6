"""Recognition and validation of weight files."""

import os
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import pnpfast
from pnpfast import load_denoiser
from pnpfast.denoisers import loading

from ..support import FORMAT_1, add_noise, compute_psnr, load_photograph, make_random_psf

SIGMA = 25 / 255


def build_sequential_network(inputs, outputs, epsilon=None):
    layers = [nn.Conv2d(inputs, 8, 3, padding=1), nn.ReLU()]
    for _ in range(5):
        layers.append(nn.Conv2d(8, 8, 3, padding=1, bias=epsilon is None))
        if epsilon:
            layers.append(nn.BatchNorm2d(8, epsilon))
            layers[-1].running_mean.normal_(0, 0.01), layers[-1].running_var.uniform_(1e-3, 0.3)
        layers.append(nn.ReLU())
    return nn.Sequential(*layers, nn.Conv2d(8, outputs, 3, padding=1)).eval()


def append_sigma_plane(x):
    return torch.cat([x, torch.full_like(x[:, :1], SIGMA)], 1)


def run_random_drunet(x):
    widths, weights = [4, 6, 8, 10], {}

    def convolve(name, x, outputs, size=3, function=F.conv2d):
        sides = (outputs, x.shape[1]) if function is F.conv2d else (x.shape[1], outputs)
        weights[f"{name}.weight"] = 0.2 * torch.randn(*sides, size, size)
        return function(x, weights[f"{name}.weight"], stride=4 - size, padding=size - 2)

    def run_blocks(name, x, first):
        for k in (first, first + 1):
            x = x + convolve(f"{name}.{k}.res.2", convolve(f"{name}.{k}.res.0", x, x.shape[1]).relu(), x.shape[1])
        return x

    skips = [convolve("m_head", append_sigma_plane(x), 4)]
    for k in (1, 2, 3):
        skips.append(convolve(f"m_down{k}.2", run_blocks(f"m_down{k}", skips[-1], 0), widths[k], 2))
    y = run_blocks("m_body", skips[3], 0)
    for k in (3, 2, 1):
        y = run_blocks(f"m_up{k}", convolve(f"m_up{k}.0", y + skips[k], widths[k - 1], 2, F.conv_transpose2d), 1)
    return weights, convolve("m_tail", y + skips[0], 3)


def run_random_network(name, x):
    """Random weights with the tensor names of the layout `name`, and the original network's output for `x`."""
    if name == "drunet":
        return run_random_drunet(x)
    model, prefix, run = {
        "saoyan": (build_sequential_network(3, 3, 1e-5), "module.dncnn.", lambda m: x - m(x)),
        "kair": (build_sequential_network(3, 3), "model.", lambda m: x - m(x)),
        "kair with batch norm": (build_sequential_network(3, 3, 1e-4), "model.", lambda m: x - m(x)),
        "fdncnn": (build_sequential_network(4, 3), "model.", lambda m: m(append_sigma_plane(x))),
        "ffdnet": (
            build_sequential_network(13, 12),
            "model.",
            lambda m: F.pixel_shuffle(m(append_sigma_plane(F.pixel_unshuffle(x, 2))), 2),
        ),
        "deepinv": (build_sequential_network(3, 3), None, lambda m: x + m(x)),
    }[name]
    names = {"0": "in_conv", "12": "out_conv"} | {str(2 * k + 2): f"conv_list.{k}" for k in range(5)}
    weights = {
        prefix + k if prefix else f"{names[k.split('.')[0]]}.{k.split('.')[1]}": v
        for k, v in model.state_dict().items()
    }
    return weights, run(model).detach()


@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
@pytest.mark.parametrize("name", ["saoyan", "kair", "kair with batch norm", "fdncnn", "ffdnet", "deepinv", "drunet"])
def test_each_layout_is_recognised(tmp_path, name, suffix):
    torch.manual_seed(0)
    x, path = torch.rand(2, 3, 16, 24), tmp_path / f"weights{suffix}"
    weights, expected = run_random_network(name, x)
    save_file(weights, path) if suffix == ".safetensors" else torch.save({"state_dict": weights}, path)
    denoiser = load_denoiser(path, level=SIGMA)
    torch.testing.assert_close(denoiser(x, SIGMA), expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
    for channels in (1, 2, 4):
        assert denoiser(torch.rand(2, channels, 5, 3), torch.tensor([0.1, 0.2])).shape == (2, channels, 5, 3)


@pytest.mark.parametrize(
    ("name", "sigma", "min_psnr"),
    [
        ("dncnn_25_kair", SIGMA, 30),
        ("dncnn_s25_saoyan", SIGMA, 30),
        ("dncnn_s25_saoyan", 0.04, 32.5),
        ("dncnn_s25_saoyan", 0.01, 40.2),
        ("dncnn_s25_saoyan", 0.2, 26),
        ("dncnn_blind_saoyan", SIGMA, 29.9),
        ("fdncnn_gray", SIGMA, 30.1),
        ("ffdnet_gray", SIGMA, 29.9),
        ("ffdnet_color", SIGMA, 29.6),
    ],
)
def test_published_weights_denoise_cameraman(data_directory, name, sigma, min_psnr):
    truth = np.asarray(Image.open(min((data_directory / "test/set12").iterdir()))) / 255
    denoiser = load_denoiser(data_directory / f"denoisers/{name}.safetensors")
    assert compute_psnr(denoiser(torch.tensor(add_noise(truth, sigma))[None, None], sigma)[0, 0], truth) > min_psnr


def test_loading_never_runs_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    torch.save({"model.0.weight": DirectoryCreator()}, tmp_path / "executable.pth")
    with pytest.raises(ValueError, match="more than plain tensors"):
        load_denoiser(tmp_path / "executable.pth")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"encoder.weight": torch.ones(1)}, "not named as"),
        ({"m_head.weight": torch.ones(4, 4, 3, 3)}, "missing or misshapen"),
        (build_sequential_network(3, 7).state_dict(prefix="model."), "from 3 to 7 channels"),
        ({"model.0.weight": torch.ones(4, 1, 3, 3), "model.2.weight": torch.ones(1, 5, 3, 3)}, "missing or misshapen"),
        (
            build_sequential_network(3, 3).state_dict(prefix="model.") | {"attention.weight": torch.ones(8)},
            "no tensor 'attention.weight'",
        ),
        (
            {f"model.{2 * k}.weight": torch.ones(64 - 63 * (k == 6), 64 - 63 * (k == 0), 3, 3) for k in range(7)},
            "IRCNN",
        ),
        (None, "damaged"),
    ],
)
def test_other_files_are_refused(tmp_path, weights, message):
    path = tmp_path / "other.safetensors"
    save_file(weights, path) if weights else path.write_text("not weights")
    with pytest.raises(ValueError, match=message):
        load_denoiser(path)


@pytest.mark.parametrize(
    ("address", "repo_type", "revision"),
    [("owner/repo", "model", None), ("models/owner/repo@v2", "model", "v2"), ("spaces/owner/repo", "space", None)],
)
def test_hub_uri_is_parsed(monkeypatch, address, repo_type, revision):
    download = Mock(return_value=loading.BUILTIN_PATH)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert load_denoiser(f"hf://{address}/weights/prior.safetensors").schedules
    download.assert_called_once_with("owner/repo", "weights/prior.safetensors", repo_type=repo_type, revision=revision)


def test_hub_uri_without_file_is_refused():
    with pytest.raises(ValueError, match="must name a file"):
        load_denoiser("hf://owner/repo")


def test_later_weight_format_is_refused(tmp_path):
    save_file(load_file(loading.BUILTIN_PATH), tmp_path / "later.safetensors", {"pnpfast_format": "4"})
    with pytest.raises(ValueError, match="has weight format 4"):
        load_denoiser(tmp_path / "later.safetensors")


def test_format_1_weights_reproduce_the_stored_result(monkeypatch):
    monkeypatch.setattr("pnpfast.operators.fourier.MAX_MARGIN", 0)  # that release iterated for every margin
    denoiser = load_denoiser(FORMAT_1 / "prior.safetensors")
    result = pnpfast.deblur(
        add_noise(load_photograph(16, 24, True), 0.02), make_random_psf(3), denoiser=denoiser, noise=0.02, device="cpu"
    )
    assert result.iterations == 8  # the default for weights of format 1
    np.testing.assert_allclose(result.image, np.load(FORMAT_1 / "deblurred.npy"), atol=1e-4)


def test_prior_without_mean_subtraction_is_refused(tmp_path):
    weights = load_file(FORMAT_1 / "prior.safetensors")
    del weights[loading.MEAN_SUBTRACTION_MARK]
    save_file(weights, tmp_path / "unmarked.safetensors")
    with pytest.raises(ValueError, match="prior without mean subtraction"):
        load_denoiser(tmp_path / "unmarked.safetensors")
