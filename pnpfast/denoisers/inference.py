"""Runs a network on images of any size, channel count and device, in bounded memory."""

from copy import deepcopy
from functools import cached_property
from importlib import import_module
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.layout import repeat_rows
from ..core.regions import Region
from ..kernels.cpu.buffer_pool import limit_retained_buffers
from .networks import Network
from .recurrent import RecurrentUNet
from .tiles import split_into_tiles


def _select_precision(network: Network, device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    is_supported = network.half_precision == torch.float16 or torch.cuda.get_device_capability(device)[0] >= 8
    return network.half_precision if is_supported else torch.float32


def _prepare_network(network: Network, device: torch.device, precision: torch.dtype, fused: bool) -> Network:
    network = deepcopy(network).to(device, precision, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if fused and device.type in ("cpu", "cuda"):  # a GPU needs no C++ build, and a CPU no Triton
        import_module(f".{device.type}_layers", __package__).install_kernels(network)
    return network


def run_padded(network: Network, x: Tensor, sigma: Tensor) -> Tensor:
    """The network on an image of any size, by repeating its edges up to the multiple that the network needs."""
    height, width = x.shape[2:]
    padding = (0, -width % network.size_multiple, 0, -height % network.size_multiple)
    x = F.pad(x, padding, "replicate") if any(padding) else x
    return network(x.contiguous(), sigma)[..., :height, :width]


@limit_retained_buffers()
def _denoise_tiles(network: Network, x: Tensor, sigma: Tensor) -> Tensor:
    if not (tiles := split_into_tiles(x)):
        return run_padded(network, x, sigma)
    result = torch.empty_like(x)
    for images, window, core, inner in tiles:
        result[images, :, *core] = run_padded(network, x[images, :, *window], sigma[images])[:, :, *inner]
    return result


def _to_state_slices(region: Region, size_multiple: int) -> list[slice]:
    """The slices of a recurrent state, which is padded and has half the resolution, for those of an image."""
    return [slice(part.start // 2, (part.stop + -part.stop % size_multiple) // 2) for part in region]


@limit_retained_buffers()
def _refine_tiles(network: RecurrentUNet, x: Tensor, correction: Tensor, conditioning: Tensor, state: Tensor) -> Tensor:
    """`network.refine`, with `state` updated in place."""
    if not (tiles := split_into_tiles(x)):
        result, new_state = network.refine(x, correction, conditioning, state)
    else:
        result, new_state = torch.empty_like(x), torch.empty_like(state)
    for images, *regions in tiles:
        window, core, inner = regions
        state_window, state_core, state_inner = (_to_state_slices(region, network.size_multiple) for region in regions)
        x_tile, correction_tile = (array[images, :, *window] for array in (x, correction))
        refined = network.refine(x_tile, correction_tile, conditioning[images], state[images, *state_window])
        result[images, :, *core] = refined.image[:, :, *inner]
        new_state[images, *state_core] = refined.state[:, *state_inner]
    state.copy_(new_state)
    return result


def _split_channels(x: Tensor, network_channels: int) -> Tensor:
    """`x` as images with `network_channels` channels, with those of each input image consecutive.

    Three channels are a colour image, and so are the first three of four. Any other is a grey image of its own.
    """
    if x.shape[1] == network_channels:
        return x
    if (x.shape[1], network_channels) == (4, 3):
        return torch.stack([x[:, :3], x[:, 3:].expand(-1, 3, -1, -1)], 1).flatten(0, 1)
    return x.flatten(0, 1).unsqueeze(1).expand(-1, network_channels, -1, -1)


def _merge_channels(images: Tensor, channel_count: int) -> Tensor:
    """The inverse of `_split_channels`, for an input with `channel_count` channels."""
    if images.shape[1] == channel_count:
        return images
    if (channel_count, images.shape[1]) == (4, 3):
        return torch.cat([images[::2], images[1::2].mean(1, keepdim=True)], 1)
    return images.mean(1).unflatten(0, (-1, channel_count))


def _denoise_channels(network: Network, x: Tensor, sigma: Tensor) -> Tensor:
    network = network.select_network(x.shape[1])
    images = _split_channels(x, network.channels)
    return _merge_channels(_denoise_tiles(network, images, repeat_rows(sigma, len(images))), x.shape[1])


def _denoise_rescaled(network: Network, x: Tensor, sigma: Tensor) -> Tensor:
    """Serve any sigma with a network that knows one level, by scaling its input to that level.

    Edges that leave the range it was trained on come back damaged. So only detail is amplified, by 2.5 at most, and
    for fainter noise still, a fraction of the correction is taken.
    """
    assert network.level is not None
    gain = (network.level / sigma).clamp(max=2.5)
    base = x
    for _ in range(2):
        base = F.avg_pool2d(base, 5, 1, 2, count_include_pad=False)
    scaled = torch.lerp(torch.where(gain > 1, base, 0.5), x, gain)
    return x + (_denoise_channels(network, scaled, sigma) - scaled) * gain * (sigma / network.level) ** 2


def _expand_sigma(sigma: Tensor | float, x: Tensor) -> Tensor:
    return torch.as_tensor(sigma, dtype=torch.float32, device=x.device).reshape(-1, 1, 1, 1).expand(len(x), 1, 1, 1)


class Denoiser:
    """A network as `denoiser(x, sigma)`: x is (B, C, H, W) and sigma a number or (B,), both on the 0 to 1 scale.

    It takes any size, channel count and device, and runs large images in tiles. `load_denoiser` creates one.
    """

    def __init__(
        self,
        network: Network,
        schedules: dict[str, Tensor] | None = None,
        precision: torch.dtype | None = None,
        fused: bool = True,
        recurrent_network: Network | None = None,
    ) -> None:
        """`schedules` are those that the networks were trained with. By default the precision suits the device.

        `refine` runs `recurrent_network`, or if there is none, `network`.
        """
        self.network, self.schedules, self.precision = network.requires_grad_(False), schedules or {}, precision
        self.recurrent_network = (recurrent_network or network).requires_grad_(False)
        self._fused = fused
        self._copies: dict[tuple[Network, torch.device], Network] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Exclude the prepared copies, whose kernels and devices another process may lack."""
        return {name: value for name, value in vars(self).items() if name != "unfused"} | {"_copies": {}}

    @cached_property
    def unfused(self) -> Self:
        """The same denoiser on torch's own operations, as `backend="torch"` runs it."""
        return type(self)(self.network, self.schedules, self.precision, False, self.recurrent_network)

    def prepare_network(self, device: torch.device, network: Network | None = None) -> Network:
        """The `network`, by default the main one, as it runs on `device`."""
        network = network or self.network
        if (network, device) not in self._copies:
            precision = self.precision or _select_precision(network, device)
            self._copies[network, device] = _prepare_network(network, device, precision, self._fused)
        return self._copies[network, device]

    def _get_recurrent_network(self, x: Tensor) -> RecurrentUNet:
        network = self.prepare_network(x.device, self.recurrent_network.select_network(x.shape[1]))
        assert isinstance(network, RecurrentUNet)
        return network

    def create_state(self, x: Tensor) -> Tensor:
        """The initial state with which a recurrent prior refines images of the shape and device of `x`."""
        network = self._get_recurrent_network(x)
        return network.create_state(_split_channels(x, network.channels))

    @torch.no_grad()
    def refine(self, x: Tensor, correction: Tensor, conditioning: Tensor, state: Tensor) -> Tensor:
        """One call of a recurrent prior inside `Anneal`. Returns the new image, and updates `state` in place.

        `x` is the data step's result and `correction` the step itself, both float32 (B, C, H, W). `conditioning` is
        (B, 8), and `state` comes from `create_state`.
        """
        network = self._get_recurrent_network(x)
        images, corrections = (_split_channels(array, network.channels) for array in (x, correction))
        refined = _refine_tiles(network, images, corrections, repeat_rows(conditioning, len(images)), state)
        return _merge_channels(refined, x.shape[1])

    @torch.no_grad()
    def bare(self, x: Tensor, sigma: Tensor | float) -> Tensor:
        """The network as its authors ran it: with no rescaling to its level, and no bypass for extreme values."""
        return _denoise_channels(self.prepare_network(x.device), x.float(), _expand_sigma(sigma, x)).to(x.dtype)

    @torch.no_grad()
    def __call__(self, x: Tensor, sigma: Tensor | float) -> Tensor:
        network, sigma = self.prepare_network(x.device), _expand_sigma(sigma, x)
        if network.channels == 3 and x.shape[1] not in (3, 4) and not network.accepts_equal_channels:
            sigma = sigma * 3**0.5  # three copies of one noise are as bright as independent noise this much stronger
        denoise = _denoise_channels if network.level is None else _denoise_rescaled
        if network.accepts_any_range:
            return denoise(network, x.float(), sigma).to(x.dtype)
        # Such a network would flatten values far outside its training range, so the excess bypasses it.
        in_range = x.float().clamp(-0.1 - 3 * sigma, 1.1 + 3 * sigma)
        return (denoise(network, in_range, sigma) + (x - in_range)).to(x.dtype)
