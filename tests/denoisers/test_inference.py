"""Running a network: tiles, the recurrent state and pickling."""

import pickle

import pytest
import torch
import torch.nn.functional as F

from pnpfast import load_denoiser
from pnpfast.denoisers import tiles

from ..support import add_noise, load_photograph


@pytest.mark.parametrize("prior", ["builtin", "plain", "recurrent"])
def test_used_denoiser_can_be_pickled(prior_paths, prior):
    denoiser, x = load_denoiser(prior_paths[prior]), torch.rand(1, 3, 9, 9)
    expected = denoiser(x, 0.1)
    assert torch.equal(pickle.loads(pickle.dumps(denoiser))(x, 0.1), expected)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_recurrent_state_is_carried_across_tiles(monkeypatch, prior_paths, channels):
    torch.manual_seed(0)
    x = torch.tensor(load_photograph(150, 203)).float() + 0.05 * torch.randn(2, channels, 150, 203)
    arguments = x, 0.02 * torch.randn_like(x), torch.full((2, 8), 0.05) * (torch.arange(8) < 2)
    denoiser, results = load_denoiser(prior_paths["recurrent"]), []
    for side in (1024, 64):
        monkeypatch.setitem(tiles.TILE_SIDE, "cpu", side)
        state = denoiser.create_state(x)
        results.append([denoiser.refine(*arguments, state) for _ in range(2)])
    (first, second), (_, tiled_second) = results
    assert (tiled_second - second).abs().max() < 1 / 255 < (first - second).abs().max()


@pytest.mark.parametrize("prior", ["builtin", "recurrent"])
def test_tiled_denoising_matches_untiled(monkeypatch, prior_paths, prior):
    x = torch.tensor(add_noise(load_photograph(250, 301, colour=True), 0.05)).permute(2, 0, 1).expand(2, -1, -1, -1)
    denoiser = load_denoiser(prior_paths[prior], precision=torch.float32)
    untiled = denoiser(x, torch.tensor([0.05, 0.1]))
    monkeypatch.setitem(tiles.TILE_SIDE, "cpu", 128)
    assert (denoiser(x, torch.tensor([0.05, 0.1])) - untiled).abs().max() < 1 / 255


@pytest.mark.parametrize("prior", ["plain", "recurrent"])
def test_prior_commutes_with_an_offset(prior_paths, prior):
    denoiser = load_denoiser(prior_paths[prior])
    detail = 0.05 * torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    detail -= F.interpolate(F.avg_pool2d(detail, 16), scale_factor=16)
    torch.testing.assert_close(denoiser(detail + 9, 0.05) - 9, denoiser(detail + 0.5, 0.05) - 0.5, rtol=0, atol=1e-4)
