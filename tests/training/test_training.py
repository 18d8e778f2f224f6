"""The training recipe: its tasks, gradients and checkpoints."""

import random
import shutil
from contextlib import nullcontext
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

import pnpfast
from pnpfast.estimation.error_features import ErrorFeatures
from training import model_error, synthetic, trainer, winograd
from training.datasets import Scenes
from training.jpeg import compress_images
from training.trainer import DEFAULT_STEPS, Recipe, Trainer, list_objectives

from ..support import FORMAT_1, load_photograph

CPU = torch.device("cpu")
RECIPE = Recipe(seconds=0.01, batch=2, side=40, kernels=8)


@pytest.fixture(scope="module")
def scenes():
    tiles = torch.stack([torch.from_numpy(synthetic.draw_scene(seed)) for seed in range(len(synthetic.GENERATORS))])
    return Scenes(tiles[1:], tiles[:1])


@pytest.fixture(scope="module")
def shared_trainer(scenes):
    return Trainer(scenes, RECIPE, CPU)


@pytest.mark.parametrize("objective", [x for x in list_objectives() if x.step_count == DEFAULT_STEPS])
def test_objective_reaches_network_and_schedule(shared_trainer, objective):
    torch.manual_seed(0)
    shared_trainer.compute_gradients(objective)
    assert all(weight.grad.any() for weight in shared_trainer.prior.select_network(objective.channels).parameters())
    if objective.task.kind != "denoise":
        assert shared_trainer.schedules[objective.schedule_name].grad[1:, :3, 0].all()


def test_winograd_gradients_match_torch(shared_trainer):
    torch.manual_seed(0)
    x, network, gradients = torch.rand(3, 3, 24, 40), shared_trainer.prior.colour, []
    for context in (nullcontext(), winograd.use_trainable_kernels(network)):
        network.zero_grad(set_to_none=False)
        with context:
            network(network(x, x[:, 0, 0, 0]), x[:, 0, 0, 0]).square().sum().backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in network.parameters()]))
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


@pytest.mark.parametrize(("colour", "subsample"), [(False, False), (True, False), (True, True)])
def test_simulated_jpeg_matches_libjpeg(colour, subsample):
    pixels = (255 * load_photograph(64, 80, colour)).round().astype(np.uint8)
    Image.fromarray(pixels).save(buffer := BytesIO(), "JPEG", quality=60, subsampling=2 * subsample)
    x, expected = (torch.tensor(np.atleast_3d(a) / 255).float().movedim(2, 0) for a in (pixels, Image.open(buffer)))
    simulated = compress_images(x[None], torch.tensor([60.0]), torch.tensor([subsample]))[0].clamp(0, 1)
    assert (simulated - expected).norm() < 0.4 * (x - expected).norm()


def test_resumed_run_continues_identically(scenes, tmp_path):
    first, second = (Trainer(scenes, RECIPE, CPU) for _ in range(2))
    first.run_training(tmp_path, 1)
    second.resume_training(tmp_path)
    for resumed in (first, second):
        random.seed(0)
        torch.manual_seed(1)
        resumed.run_update(0.1)
    assert second.update_count == 2
    assert_close(second.prior.state_dict(), first.prior.state_dict())
    assert set(pnpfast.load_denoiser(tmp_path / "prior.safetensors").schedules) == set(first.schedules)


def test_format_1_checkpoint_resumes(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "WIDTHS", [4, 6, 8])
    shutil.copy(FORMAT_1 / "checkpoint.pt", tmp_path)
    resumed, old = Trainer(scenes, RECIPE, CPU), pnpfast.load_denoiser(FORMAT_1 / "prior.safetensors")
    resumed.resume_training(tmp_path)
    assert (resumed.elapsed_seconds, resumed.update_count) == (0.25, 6)
    x, sigma = torch.rand(1, 3, 16, 24), torch.tensor([0.1])
    assert_close(resumed.prior(x, sigma) - x, old(x, sigma) - x, rtol=0, atol=5e-4)
    grey = x[:, :1]
    assert_close(resumed.prior(grey, sigma), old(grey, sigma), rtol=0, atol=5e-4)
    assert_close(resumed.schedules["colour.blur.4"][:, :4].detach(), old.schedules["blur.4"], rtol=0, atol=1e-4)
    resumed.objectives = {next(x for x in resumed.objectives if x.channels == 3): 1}
    resumed.run_update(0.5)
    assert resumed.optimizers["colour.ends"].state[resumed.prior.colour.m_head.weight]["step"] == 7


def test_shared_layers_are_stored_once_and_the_plain_prior_serves_untrained_tasks(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "WIDTHS", [4, 6, 8])
    first, second = (Trainer(scenes, RECIPE._replace(kinds=("blur",), share_layers=True), CPU) for _ in range(2))
    first.load_weights(load_file(FORMAT_1 / "prior.safetensors"))
    first.run_training(tmp_path, 1)
    stored = load_file(tmp_path / "prior.safetensors")
    assert {name for name in stored if name.startswith("grey.")} == {"grey.m_head.weight", "grey.m_tail.weight"}
    second.load_weights(stored)
    assert_close(second.prior.state_dict(), first.prior.state_dict(), rtol=1e-3, atol=1e-6)

    old, new = (pnpfast.load_denoiser(directory / "prior.safetensors") for directory in (FORMAT_1, tmp_path))
    image, known = load_photograph(32, 32), np.eye(32) == 0
    assert "grey.blur.4" in new.schedules and "grey.mask.4" not in new.schedules
    assert_close(*(pnpfast.inpaint(image, known, denoiser=denoiser).image for denoiser in (new, old)))


def test_model_error_regressor_learns_from_simulated_captures(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(model_error, "SHARD_SIZE", 48)
    examples = model_error.load_shard(scenes.training, tmp_path, 0)
    features = ErrorFeatures(examples["cells"], examples["image"])
    regressor = model_error.fit_regressor(examples, epoch_count=60)
    fitted, constant = (
        model_error.compute_losses(x, examples["target"]).mean() for x in (regressor(features), torch.zeros(48))
    )
    assert fitted < constant / 2


def test_later_checkpoint_format_is_refused(shared_trainer, tmp_path):
    torch.save({"format_version": 3}, tmp_path / "checkpoint.pt")
    with pytest.raises(ValueError, match="has checkpoint format 3"):
        shared_trainer.resume_training(tmp_path)
