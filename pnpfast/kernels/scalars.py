"""The per-image scalars of a solve. They stay on the device, where the kernels read and write them."""

from enum import IntEnum, auto
from functools import cached_property
from math import ceil

import torch
from numpy.typing import NDArray
from torch import Tensor

TRIAL_COUNT = 5
"""The number of step sizes in a line search: four powers of two, then one that always satisfies Armijo's condition."""

MIN_TILE_SHAPE = (8, 64)
"""No kernel writes more than one set of partial sums per this many rows and columns."""


class ScalarColumn(IntEnum):
    """The columns of a `ScalarTable`, in the notation of `interface`.

    TRIAL_STEP and REGULARIZER_CHANGE are each the first of TRIAL_COUNT columns: see `TRIAL_STEP_COLUMNS` and
    `REGULARIZER_CHANGE_COLUMNS`.
    """

    # Set by the caller
    REGULARIZER_WEIGHT = 0  # λ
    EPSILON = auto()  # ε
    FLOOR = auto()  # b
    FLOOR_STIFFNESS = auto()  # ν
    REGULARIZER_CURVATURE = auto()  # a Lipschitz constant of ∇R
    GAMMA = auto()  # γ: the projection ensures ⟨d,g⟩ ≥ γ‖g‖
    MAX_PROPOSAL_NORM = auto()  # a longer p is scaled down to this norm
    ARMIJO = auto()  # c in Armijo's condition E(u − t·d) ≤ E(u) − c·t·⟨d,g⟩
    ACTIVE = auto()  # 1 until the image has finished, then 0
    # Written by `add_regularizer_gradient`
    REGULARIZER_VALUE = auto()  # R(u) before the step
    GG = auto()  # ‖g‖²
    PG = auto()  # ⟨p,g⟩
    PP = auto()  # ‖p‖²
    # Written by the rule PROJECT, STEEPEST or UNCHANGED: d = PROPOSAL_COEFFICIENT·p + GRADIENT_COEFFICIENT·g
    PROPOSAL_COEFFICIENT = auto()
    GRADIENT_COEFFICIENT = auto()
    # Written by `project_direction`
    DG = auto()  # ⟨d,g⟩
    DD = auto()  # ‖d‖²
    # Written by `forward`: H(u − t·d) ≤ H(u) − t·DATA_SLOPE + ½t²·DATA_CURVATURE
    DATA_SLOPE = auto()
    DATA_CURVATURE = auto()
    # Written by the rule BRACKET or FULL_STEP
    TRIAL_STEP = auto()
    # Written by `evaluate_trial_steps`: R(u − t·d) − R(u) for each trial step t
    REGULARIZER_CHANGE = TRIAL_STEP + TRIAL_COUNT  # type: ignore[operator]
    # Written by the rule SELECT_STEP
    STEP = REGULARIZER_CHANGE + TRIAL_COUNT  # t
    NEW_REGULARIZER_VALUE = auto()  # R(u − t·d)
    # Written by `apply_step`
    DATA_VALUE = auto()  # H(u − t·d)


COLUMN_COUNT = max(ScalarColumn) + 1
TRIAL_STEP_COLUMNS = tuple(range(ScalarColumn.TRIAL_STEP, ScalarColumn.TRIAL_STEP + TRIAL_COUNT))
REGULARIZER_CHANGE_COLUMNS = tuple(
    range(ScalarColumn.REGULARIZER_CHANGE, ScalarColumn.REGULARIZER_CHANGE + TRIAL_COUNT)
)


def count_tiles(array: Tensor, tile_rows: int, tile_columns: int) -> int:
    """Return the number of tiles of `tile_rows` × `tile_columns` pixels in one image of `array` (B, C, Z, H, W)."""
    _, channels, depth, height, width = array.shape
    return channels * depth * ceil(height / tile_rows) * ceil(width / tile_columns)


class ScalarTable:
    """One row of scalars per image, initially zero. Indexing by a `ScalarColumn` gives a (B,) view of that column.

    Args:
        arrays: A (B, C, Z, H, W) array of each shape that the kernels will process. The first sets B and the device.

    Attributes:
        values: (B, COLUMN_COUNT) float64.
        partials: Flat float32 scratch memory for the sums of each tile.

    Example:
        >>> scalars = ScalarTable(torch.empty(2, 1, 1, 8, 8))
        >>> scalars[ScalarColumn.EPSILON] = 0.01
        >>> scalars[ScalarColumn.EPSILON].tolist()
        [0.01, 0.01]
    """

    def __init__(self, *arrays: Tensor) -> None:
        image_count = len(arrays[0])
        device = arrays[0].device
        tile_count = max(count_tiles(array, *MIN_TILE_SHAPE) for array in arrays)
        self.values = torch.zeros(image_count, COLUMN_COUNT, dtype=torch.float64, device=device)
        # `evaluate_trial_steps` has the most sums per tile.
        self.partials = torch.empty(image_count * TRIAL_COUNT * tile_count, dtype=torch.float32, device=device)

    @cached_property
    def array(self) -> NDArray:
        """A NumPy view of `values`, which must be on the CPU."""
        return self.values.numpy()

    def __getitem__(self, column: int) -> Tensor:
        return self.values[:, column]

    def __setitem__(self, column: int, value: Tensor | float) -> None:
        if isinstance(value, Tensor):
            self[column].copy_(value)
        else:
            self[column].fill_(value)
