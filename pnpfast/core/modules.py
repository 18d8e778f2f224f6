"""Construction of torch modules whose weights are about to be loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _SkippedInitialization(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_initializer = getattr(function, "__module__", None) == torch.nn.init.__name__
        return None if is_initializer else function(*args, **(kwargs or {}))


@contextmanager
def create_without_weights() -> Iterator[None]:
    """Modules are created on the meta device. Initialising them there would import SymPy, which is slow."""
    with torch.device("meta"), _SkippedInitialization():
        yield
