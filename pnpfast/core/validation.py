"""Checks of the user's numbers."""

from numbers import Real
from typing import Any

import numpy as np

FLOAT32_MAX = float(np.finfo(np.float32).max)


def validate_number(
    name: str, value: Any, minimum: float = 0, maximum: float = FLOAT32_MAX, *, exclusive: bool = False
) -> float:
    """Return `value` as a float. Raise ValueError if it is out of range; `exclusive` excludes the `minimum`."""
    if isinstance(value, Real) and minimum <= float(value) <= maximum and not (exclusive and value == minimum):
        return float(value)
    limits = f", {'above' if exclusive else 'at least'} {minimum:g}" if minimum > -FLOAT32_MAX else ""
    if maximum < FLOAT32_MAX:
        limits += f" and at most {maximum:g}"
    raise ValueError(f"{name} must be a finite number{limits}, not {value!r}")
