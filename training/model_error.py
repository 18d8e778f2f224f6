"""Fits the regressor of `pnpfast.estimation.model_error` to simulated captures."""

from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import tqdm

from pnpfast.estimation.error_features import ErrorFeatures, compute_error_features
from pnpfast.estimation.gaussian_noise import estimate_noise
from pnpfast.estimation.intensity import estimate_range, find_extremes
from pnpfast.estimation.model_error import MAX_MODEL_ERROR, MIN_SIGMA, ErrorRegressor
from pnpfast.estimation.patches import extract_patches

from .datasets import load_scenes
from .imperfect_captures import Capture, draw_capture
from .poisson_task import draw_sparse_scenes
from .synthetic import SIDE

SHARD_SIZE, SPARSE_SHARE = 1000, 0.22
BATCH_SIZE, RATE, DECAY = 128, 4e-3, 0.05

EXCESS_COST, DEFICIT_COST, TOLERANCE = 2.2, 4.0, 0.15
"""The dB lost per unit of log error, for too high and too low a level; and the error up to which it is quadratic."""

CLEAN_WEIGHT = 2.5
"""Clean captures count this many times, so that the estimate costs them next to nothing."""


def _draw_scene(rng: Generator, tiles: Tensor, side: int) -> NDArray:
    """A crop of the prior's training `tiles`, or a sparse scene that emits or absorbs light; (side, side, 1 or 3)."""
    if rng.random() < SPARSE_SHARE and side < SIDE:
        sparse = draw_sparse_scenes(torch.full((1, 1, 1, side, side), 0.5))[0, 0, 0, ..., None].numpy()
        sparse /= sparse.max()
        return 0.9 - 0.7 * sparse if rng.random() < 0.2 else sparse + rng.uniform(0, 0.05)
    count = -(-side // SIDE)
    indices = torch.from_numpy(rng.integers(len(tiles), size=(count, count)))
    mosaic = tiles[indices].transpose(1, 2).flatten(2, 3).flatten(0, 1)
    top, left = rng.integers(len(mosaic) - side + 1, size=2)
    scene = mosaic[top : top + side, left : left + side].float()
    return (scene.mean(2, keepdim=True) if rng.random() < 0.5 else scene).numpy()


def _describe_capture(capture: Capture) -> dict[str, Tensor]:
    """The features that the solver's set-up would compute, and the regressor's target."""
    f = torch.tensor(capture.f, dtype=torch.float32).permute(2, 0, 1)[None, :, None].contiguous()
    extremes = find_extremes(f, has_holes=False)
    _, scale = estimate_range(extremes, stack_size=1)
    noise = (estimate_noise(extremes.values, extremes.minimum, extremes.maximum) / scale).clamp(min=MIN_SIGMA)
    features = compute_error_features(extract_patches(f, scale)[0], capture.psf[None, None, ::-1, ::-1], noise)
    target = ((capture.best_noise.level / scale).clamp(max=MAX_MODEL_ERROR) / noise).log()
    weight = CLEAN_WEIGHT if capture.is_clean else float(capture.best_noise.sensitivity)
    return features._asdict() | {"target": target, "weight": torch.tensor([weight])}


def load_shard(tiles: Tensor, output_directory: Path, index: int) -> dict[str, Tensor]:
    """SHARD_SIZE examples, which are simulated unless an earlier run stored them."""
    path = output_directory / f"shard-{index}.safetensors"
    if not path.exists():
        rng = np.random.default_rng(index)
        torch.manual_seed(index)
        rows = [_describe_capture(draw_capture(rng, partial(_draw_scene, rng, tiles))) for _ in range(SHARD_SIZE)]
        save_file({name: torch.cat([row[name] for row in rows]) for name in rows[0]}, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    return load_file(path)


def compute_losses(output: Tensor, target: Tensor) -> Tensor:
    """The approximate PSNR that each `output` loses. Where the target is near or under 0, any negative one is right."""
    error = torch.where(target > 0.07, output - target, output.relu())
    return torch.where(error > 0, EXCESS_COST, DEFICIT_COST) * ((error**2 + TOLERANCE**2).sqrt() - TOLERANCE)


def fit_regressor(examples: dict[str, Tensor], epoch_count: int) -> ErrorRegressor:
    torch.manual_seed(0)
    regressor, count = ErrorRegressor(), len(examples["target"])
    optimizer = torch.optim.AdamW(regressor.parameters(), weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, epoch_count * -(-count // BATCH_SIZE))
    for _ in tqdm(range(epoch_count), "fitting"):
        for indices in torch.randperm(count).split(BATCH_SIZE):
            batch = {name: values[indices] for name, values in examples.items()}
            losses = compute_losses(regressor(ErrorFeatures(batch["cells"], batch["image"])), batch["target"])
            optimizer.zero_grad()
            (losses * batch["weight"]).mean().backward()
            optimizer.step()
            schedule.step()
    return regressor


@click.command()
@click.argument("images", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--shards", "shard_count", default=32, show_default=True, help="Of 1,000 captures each.")
@click.option("--epochs", "epoch_count", default=40, show_default=True)
def main(images: Path, output_directory: Path, shard_count: int, epoch_count: int) -> None:
    """Simulate captures of IMAGES, and write OUTPUT_DIRECTORY/model_error.safetensors. Stored captures are reused."""
    output_directory.mkdir(parents=True, exist_ok=True)
    scenes = load_scenes(images, output_directory / "scenes.safetensors")
    held_out = load_shard(scenes.held_out, output_directory, 0)
    shards = [load_shard(scenes.training, output_directory, i + 1) for i in tqdm(range(shard_count), "simulating")]
    regressor = fit_regressor({name: torch.cat([shard[name] for shard in shards]) for name in held_out}, epoch_count)
    save_file(regressor.state_dict(), output_directory / "model_error.safetensors")
    losses = compute_losses(regressor(ErrorFeatures(held_out["cells"], held_out["image"])).detach(), held_out["target"])
    is_clean = held_out["weight"] == CLEAN_WEIGHT
    clean_loss, other_loss = losses[is_clean].mean(), (losses * held_out["weight"])[~is_clean].mean()
    print(f"held-out loss: {clean_loss:.3f} dB if clean, else {other_loss:.3f} dB")


if __name__ == "__main__":
    main()
