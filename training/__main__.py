"""Trains the built-in prior."""

from pathlib import Path
from typing import Any

import click
import torch
from safetensors.torch import load_file

from .datasets import load_scenes
from .degradations import TASKS
from .trainer import Recipe, Trainer

KINDS = sorted({task.kind for task in TASKS} - {"denoise"})


@click.command()
@click.argument("images", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--start", type=click.Path(exists=True, dir_okay=False), help="Weights to continue from.")
@click.option("--seconds", default=900.0, show_default=True, help="Training time in all; the learning rate follows it.")
@click.option("--tune", type=click.Choice(KINDS), help="Train only this task's schedules.")
@click.option("--kind", "kinds", multiple=True, type=click.Choice([*KINDS, "denoise"]), help="Train only these tasks.")
@click.option("--share-layers", is_flag=True, help="The grey and colour networks share their inner layers.")
@click.option("--network", type=click.Choice(["grey", "colour"]), help="Train only this network.")
@click.option("--rate", default=1.0, show_default=True, help="Multiplies the learning rate of the inner layers.")
@click.option("--side", default=128, show_default=True, help="Of a patch: a multiple of 8.")
@click.option("--batch", default=48, show_default=True, help="Patches per update.")
@click.option("--kernels", default=4096, show_default=True, help="Random PSFs per task.")
@click.option("--interval", default=30.0, show_default=True, help="Seconds between checkpoints.")
def main(images: Path, output_directory: Path, start: str | None, interval: float, **recipe: Any) -> None:
    """Train on IMAGES, and write OUTPUT_DIRECTORY/prior.safetensors. A run in that directory is resumed."""
    output_directory.mkdir(parents=True, exist_ok=True)
    scenes = load_scenes(images, output_directory / "scenes.safetensors")
    torch.backends.cudnn.benchmark = True
    trainer = Trainer(scenes, Recipe(**recipe), torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    if (output_directory / "checkpoint.pt").exists():
        trainer.resume_training(output_directory)
    elif start:
        trainer.load_weights(load_file(start))
    trainer.run_training(output_directory, interval)


if __name__ == "__main__":
    main()
