"""Import of optional dependencies."""

from importlib import import_module
from typing import Any


def import_extra(module: str, feature: str, extra: str) -> Any:
    """Return `module`. If it is missing, raise a ValueError that names the `extra` which `feature` needs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ValueError(
            f"{feature} needs the extra pnpfast[{extra}]: pip install '.[{extra}]' in the clone of pnpfast"
        ) from error
