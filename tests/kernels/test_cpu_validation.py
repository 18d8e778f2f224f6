"""The C++ bindings reject arrays that they would read or write out of bounds."""

import re

import numpy as np
import pytest
import torch

from pnpfast.kernels.bands import Band, Bands
from pnpfast.kernels.cpu import backend
from pnpfast.kernels.interface import DataTerm
from pnpfast.kernels.scalars import ScalarTable

IMAGE = torch.zeros(1, 1, 1, 8, 8)
BATCH = torch.zeros(2, 1, 1, 8, 8)


@pytest.mark.parametrize(
    ("d", "g", "message"),
    [
        (IMAGE, torch.zeros(1, 1, 1, 8, 9), "g has shape (1, 1, 1, 8, 9); expected (1, 1, 1, 8, 8)"),
        (IMAGE, IMAGE.double(), "g has dtype float64"),
        (IMAGE, IMAGE.mT, "expected a contiguous float32 array"),
        (IMAGE[0], IMAGE[0], "d has shape (1, 1, 8, 8); expected a non-empty (B, C, Z, H, W)"),
        (BATCH, BATCH, "scalars has shape (1, "),
    ],
)
def test_invalid_array_raises(d, g, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        backend.project_direction(d, g, ScalarTable(IMAGE))


def test_mismatched_image_count_raises():
    with pytest.raises(ValueError, match="residual has 2 images; expected 1"):
        backend.apply_step(IMAGE, IMAGE, BATCH, DataTerm(BATCH, None, ScalarTable(IMAGE)))


def test_tables_for_another_shape_raise():
    bands = Bands(*(Band.from_selection(np.arange(length), length) for length in (1, 8, 9)))
    with pytest.raises(ValueError, match="the input has length 8 along x; the tables expect 9"):
        backend.forward(backend.prepare_tables(bands, IMAGE.device), IMAGE, torch.zeros(1, 1, 1, 8, 9), None)


def test_unknown_instruction_set_raises():
    with pytest.raises(ValueError, match=r"instruction_set is 'mmx'; this CPU supports .*baseline"):
        backend.get_executor("mmx")
