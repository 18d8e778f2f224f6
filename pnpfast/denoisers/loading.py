"""Reads weights without running code, and recognises the architecture from the tensors' names."""

__lazy_modules__ = ["huggingface_hub"]

import os
import pickle
import re
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..core.modules import create_without_weights
from .inference import Denoiser
from .networks import Network, PlainPrior, SequentialNetwork, UNet
from .recurrent import RecurrentPrior, RecurrentUNet

Weights = dict[str, Tensor]

BUILTIN_PATH = Path(__file__).with_name("prior.safetensors")
SCHEDULE_PREFIX = "schedule."
"""Marks the tensors of a file that are `Anneal`'s schedules, not weights."""

MEAN_SUBTRACTION_MARK = "levelled"
"""A tensor of this name is in every file that has a plain prior."""

IRCNN_WIDTHS = [64] * 6
"""IRCNN has the tensor names of DnCNN, and its dilations are not stored. Only its depth identifies it."""

FORMAT_KEY, FORMAT_VERSION = "pnpfast_format", 3
"""The entry of a safetensors file's metadata that holds our format version. A file without it has format 1."""


def save_prior(tensors: Weights, path: Path) -> None:
    """Writes a prior's schedules, and its weights in half precision, but not grey layers that equal the colour ones."""
    halves = {
        name: (tensor.half() if tensor.ndim == 4 else tensor).contiguous().cpu() for name, tensor in tensors.items()
    }
    for name in [name for name in halves if name.startswith("grey.")]:
        if halves[name].equal(halves[name.replace("grey.", "colour.")]):
            del halves[name]
    save_file(halves, path, {FORMAT_KEY: str(FORMAT_VERSION)})


def split_recurrent_weights(weights: Weights) -> tuple[Weights, Weights]:
    """The tensors of a `RecurrentPrior`, with the grey layers that `save_prior` omits; and all the others."""
    recurrent = {name: tensor for name, tensor in weights.items() if name.startswith(("grey.", "colour."))}
    shared = {name.replace("colour.", "grey."): tensor for name, tensor in recurrent.items() if "colour." in name}
    return shared | recurrent, {name: tensor for name, tensor in weights.items() if name not in recurrent}


def _download_weights(address: str) -> Path:
    uri = huggingface_hub.parse_hf_uri(address)
    if not uri.path_in_repo or uri.type == "bucket":
        raise ValueError(f"{address} must name a file in a repository, as in hf://owner/repo[@revision]/file")
    return Path(huggingface_hub.hf_hub_download(uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision))


def _read_weights(path: Path) -> Weights:
    metadata: dict[str, str] = {}
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                stored: Any = {name: file.get_tensor(name) for name in file.offset_keys()}
        else:
            stored = torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or holds more than plain tensors: save a state dict") from error
    if (version := metadata.get(FORMAT_KEY, "1")) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(f"{path} has weight format {version}; this version reads formats 1 to {FORMAT_VERSION}")
    for wrapper in ("state_dict", "params", "model"):
        if isinstance(stored, dict) and isinstance(stored.get(wrapper), dict):
            stored = stored[wrapper]
    if not isinstance(stored, dict):
        raise ValueError(f"{path} holds no named tensors: save a state dict")
    return {str(k).removeprefix("module."): v.float() for k, v in stored.items() if isinstance(v, Tensor)}


def _find_numbered_layers(weights: Weights, pattern: str) -> list[str]:
    """The layers whose names match `pattern`, in the order of the number in them."""
    matches = (re.fullmatch(rf"({pattern})\.weight", name) for name in weights)
    return [match[1] for match in sorted(filter(None, matches), key=lambda match: int(match[2]))]


def _fold_batch_norms(weights: Weights, names: list[str]) -> list[tuple[Tensor, Tensor | None]]:
    """Each convolution's weight and bias, with the batch norm that follows it folded in."""
    if unused := [name for name in weights if name.rpartition(".")[0] not in names]:
        raise ValueError(f"its architecture is not supported: DnCNN, FDnCNN and FFDNet have no tensor {unused[0]!r}")
    layers: list[tuple[Tensor, Tensor | None]] = []
    for name in names:
        weight, bias = weights[f"{name}.weight"], weights.get(f"{name}.bias")
        if weight.ndim == 4:
            layers.append((weight, bias))
        else:
            mean, variance = weights[f"{name}.running_mean"], weights[f"{name}.running_var"]
            epsilon = 1e-4 if name.startswith("model.") else 1e-5  # KAIR's, or torch's default
            layers[-1] = fuse_conv_bn_weights(*layers[-1], mean, variance, epsilon, weight, bias)
    return layers


def _measure_unet(weights: Weights) -> tuple[list[int], int, int]:
    """The width of each level, the residual blocks per level and direction, and those of the coarsest level."""
    levels = _find_numbered_layers(weights, r"m_up(\d+)\.0")
    widths = [len(weights["m_head.weight"]), *(len(weights[f"{name}.weight"]) for name in levels)]
    blocks, body = (len(_find_numbered_layers(weights, rf"{part}\.(\d+)\.res\.0")) for part in ("m_down1", "m_body"))
    return widths, blocks, body


def _build_recurrent_prior(weights: Weights) -> RecurrentPrior:
    def build_network(prefix: str, channels: int) -> RecurrentUNet:
        own = {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
        return RecurrentUNet(channels, *_measure_unet(own))

    with create_without_weights():
        prior = RecurrentPrior(build_network("grey.", 1), build_network("colour.", 3))
    prior.load_state_dict(weights, assign=True)
    return prior


def _build_unet(weights: Weights) -> UNet:
    subtracts_mean = weights.pop(MEAN_SUBTRACTION_MARK, None) is not None
    widths, blocks, body = _measure_unet(weights)
    inputs, outputs = weights["m_head.weight"].shape[1], len(weights["m_tail.weight"])
    if (inputs, outputs) not in ((2, 1), (4, 3), (16, 16)):
        raise ValueError(f"a U-Net from {inputs} to {outputs} channels is no known denoiser")
    if outputs == 16 and not subtracts_mean:
        raise ValueError(f"it is a prior without mean subtraction (no tensor {MEAN_SUBTRACTION_MARK!r})")
    with create_without_weights():
        network = PlainPrior(widths, blocks, body) if outputs == 16 else UNet(inputs, outputs, widths, blocks, body)
    network.load_state_dict(weights, assign=True)
    return network


def _build_network(weights: Weights, level: float | None) -> Network:
    if "m_head.weight" in weights:
        return _build_unet(weights)
    if "in_conv.weight" in weights:
        names = ["in_conv", *_find_numbered_layers(weights, r"conv_list\.(\d+)"), "out_conv"]
        return SequentialNetwork(_fold_batch_norms(weights, names), 1, level or 2 / 255)
    if names := _find_numbered_layers(weights, r"(?:dncnn|model)\.(\d+)"):
        layers = _fold_batch_norms(weights, names)
        if [len(weight) for weight, _ in layers] == [*IRCNN_WIDTHS, layers[0][0].shape[1]]:
            raise ValueError("it has the seven layers of IRCNN, whose dilated convolutions are not supported")
        return SequentialNetwork(layers, -1, level or 25 / 255)
    raise ValueError("its tensors are not named as those of DnCNN, FDnCNN, FFDNet or DRUNet are")


def load_denoiser(
    source: str | os.PathLike[str], *, level: float | None = None, precision: torch.dtype | None = None
) -> Denoiser:
    """Load the weights of DnCNN, FDnCNN, FFDNet, DRUNet or a pnpfast prior. Loading never runs code.

    Args:
        source: A .safetensors or .pth file, or `hf://[type/]owner/repo[@revision]/file`.
        level: For a DnCNN, which takes no noise level: the one that it was trained at, on the 0 to 1 scale. Its input
            is rescaled to that. By default 25/255, or 2/255 in deepinv's layout.
        precision: The dtype in which the network runs. By default float32 on a CPU, and half precision on CUDA.

    Returns:
        A callable `denoiser(x, sigma)`, for the `denoiser` of a solve.

    Raises:
        ValueError: If the file is damaged, has a later format, or holds another architecture.

    Example:
        >>> denoiser = pnpfast.load_denoiser("ffdnet_color.pth")  # doctest: +SKIP
    """
    if level is not None and not 0 < level < 1:
        raise ValueError(f"level is on the 0 to 1 scale, as in 25/255, not {level}")
    weights = _read_weights(_download_weights(str(source)) if str(source).startswith("hf://") else Path(source))
    schedules = {
        name.removeprefix(SCHEDULE_PREFIX): weights.pop(name)
        for name in list(weights)
        if name.startswith(SCHEDULE_PREFIX)
    }
    try:
        recurrent_weights, weights = split_recurrent_weights(weights)
        recurrent = _build_recurrent_prior(recurrent_weights) if recurrent_weights else None
        network = recurrent if recurrent and not weights else _build_network(weights, level)
        return Denoiser(network, schedules, precision, recurrent_network=recurrent)
    except ValueError as error:
        raise ValueError(f"cannot use {source} as a denoiser: {error}") from error
    except (LookupError, RuntimeError) as error:
        raise ValueError(f"cannot use {source} as a denoiser: some of its tensors are missing or misshapen") from error


@cache
def builtin_denoiser() -> Denoiser:
    """Return the prior that ships with pnpfast, as a callable `denoiser(x, sigma)`.

    x is a tensor (B, C, H, W), and sigma the noise's standard deviation, a number or (B,), both on the 0 to 1 scale.

    Example:
        >>> pnpfast.builtin_denoiser()(torch.rand(1, 3, 32, 32), 0.1).shape
        torch.Size([1, 3, 32, 32])
    """
    return load_denoiser(BUILTIN_PATH)
