"""Times one call of a network in each inference engine, against pnpfast's own convolutions."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import openvino
import torch
from numpy.typing import NDArray
from skimage import data
from torch import Tensor

import pnpfast
from pnpfast.denoisers import Denoiser
from pnpfast.denoisers.networks import Network
from pnpfast.evaluation.metrics import compute_psnr

from .common.backends import CPU
from .common.datasets import EXISTING_FILE, to_batch
from .common.report import Report, Rows
from .common.timing import run_benchmark, summarize_durations

SIGMA = 25 / 255
WORKER_PATH = Path(__file__).with_name("onnxruntime_worker.py")

Engine = Callable[[], Any]
"""Runs the network once, and returns its output."""


def _export_model(network: Network, x: Tensor, sigma: Tensor, path: Path) -> dict[str, NDArray]:
    """Write `network` to `path` as ONNX, and return the inputs that the model takes, by name."""
    feed = {"x": x.numpy(), "sigma": sigma.numpy()}
    program = torch.onnx.export(network, (x, sigma), path, input_names=list(feed), external_data=False, verbose=False)
    assert program is not None
    return {value.name: feed[value.name] for value in program.model.graph.inputs}


@contextmanager
def _start_onnxruntime(python: Path, model_path: Path, feed: dict[str, Any], *flags: str) -> Iterator[Engine]:
    """Start a worker in the interpreter `python`. A timed call sends and receives one line, and no array."""
    feed_path, output_path = model_path.with_suffix(".npz"), model_path.with_suffix(".npy")
    np.savez(feed_path, **feed)
    arguments = [WORKER_PATH, model_path, feed_path, output_path, "--threads", torch.get_num_threads(), *flags]
    command = [str(python), "-I", *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:

        def wait_for_reply() -> None:
            if not (worker.stdout and worker.stdout.readline()):
                raise click.ClickException(f"the ONNX Runtime worker in {python} exited with status {worker.wait()}")

        def run_model() -> NDArray:
            print(file=worker.stdin, flush=True)
            wait_for_reply()
            return output

        wait_for_reply()
        output = np.load(output_path)
        yield run_model


def _create_torch_engines(network: Network, x: Tensor, sigma: Tensor) -> dict[str, Engine]:
    channels_last = deepcopy(network).to(memory_format=torch.channels_last)
    frozen = torch.compile(deepcopy(channels_last), dynamic=False, options={"freezing": True})
    engines: dict[str, Engine] = {
        "oneDNN, channels last": partial(channels_last, x, sigma),
        "oneDNN, prepacked": partial(frozen, x, sigma),
    }
    if torch.cpu._is_avx512_bf16_supported():
        engines["oneDNN, bfloat16"] = partial(deepcopy(channels_last).bfloat16(), x, sigma)
    return engines


@torch.no_grad()
def compare_engines(denoiser: Denoiser, photograph: Tensor, onnxruntime_python: Path | None) -> Rows:
    """Yield each engine's time and PSNR for denoising `photograph`, which is (1, 3, H, W)."""
    channel_count = denoiser.network.channels
    network = denoiser.network.select_network(channel_count).eval()
    truth = photograph[:, :channel_count].contiguous()
    x = truth + SIGMA * torch.randn(truth.shape, generator=torch.Generator().manual_seed(0))
    sigma = torch.full((1, 1, 1, 1), SIGMA)
    engines: dict[str, Engine] = {"pnpfast": partial(denoiser.prepare_network(CPU), x, sigma)}
    engines |= _create_torch_engines(network, x, sigma)
    with ExitStack() as resources:
        model_path = Path(resources.enter_context(TemporaryDirectory()), "model.onnx")
        feed = _export_model(network, x, sigma, model_path)
        properties = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
        openvino_model = openvino.Core().compile_model(model_path, "CPU", properties)
        engines["OpenVINO"] = lambda: openvino_model(feed)[0]
        if onnxruntime_python:
            start_worker = partial(_start_onnxruntime, onnxruntime_python, model_path, feed)
            engines["ONNX Runtime"] = resources.enter_context(start_worker())
            engines["ONNX Runtime, int8"] = resources.enter_context(start_worker("--int8"))
        for name, seconds in run_benchmark(engines, CPU, round_count=3, warmup_count=2).items():
            psnr = compute_psnr(torch.as_tensor(engines[name]()).float(), truth)
            yield {"engine": name, **summarize_durations(seconds), "dB": round(psnr, 2)}


@click.command()
@click.argument("weights", nargs=-1, type=EXISTING_FILE)
@click.option("-o", "--output", type=Path, default="runs/inference.json", show_default=True)
@click.option(
    "--onnxruntime-python",
    type=EXISTING_FILE,
    help="An interpreter with onnxruntime and onnx. Without it, the ONNX Runtime rows are omitted.",
)
def main(weights: tuple[Path, ...], output: Path, onnxruntime_python: Path | None) -> None:
    """Denoise a 512² photograph with the built-in prior and with WEIGHTS."""
    if onnxruntime_python is None:
        click.echo("ONNX Runtime is omitted: pass --onnxruntime-python to include it", err=True)
    denoisers = {"built in": pnpfast.builtin_denoiser()} | {path.stem: pnpfast.load_denoiser(path) for path in weights}
    photograph = to_batch(data.astronaut() / 255)
    report = Report(output, CPU)
    for name, denoiser in denoisers.items():
        for row in compare_engines(denoiser, photograph, onnxruntime_python):
            report.add_row({"network": name, **row})


if __name__ == "__main__":
    main()
