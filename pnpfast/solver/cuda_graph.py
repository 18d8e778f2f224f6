"""Replays a sequence of kernels as one CUDA graph."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..kernels import reference
from ..operators.bound import ExecutionContext

MAX_GRAPH_VALUES = 1 << 26
"""With more unknowns, launches cost nothing next to the work, and a graph would only hold memory."""

_capture_lock = threading.Lock()


def should_capture(context: ExecutionContext, factor: int) -> bool:
    """The reference backend is never captured, so that it also works where capture does not."""
    is_small = torch.Size(context.data_shape).numel() * factor**2 <= MAX_GRAPH_VALUES
    return context.device.type == "cuda" and context.backend is not reference and is_small


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class GraphReplay:
    """Calls a function eagerly the first time, which compiles kernels and plans FFTs, and from then on as a graph."""

    def __init__(self, device: torch.device, pool: Any = None) -> None:
        """Graphs that never run at once can share a memory `pool`."""
        self._device, self._pool, self._is_warm = device, pool, False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, function: Callable[[], None]) -> None:
        if not self._is_warm:
            function()
            self._is_warm = True
            return
        with torch.cuda.device(self._device):
            try:
                self._graph = self._graph or self._capture_graph(function)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                raise RuntimeError(
                    f'capturing a CUDA graph failed: pass backend="torch" or device="cpu". The cause: {error}'
                ) from error
            self._graph.replay()

    def _capture_graph(self, function: Callable[[], None]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with _capture_lock, torch.cuda.stream(_get_capture_stream(self._device)):  # torch.cuda.graph would synchronise
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                function()
            finally:
                graph.capture_end()
        return graph
