"""Dask arrays with graphs of every form, with `array.query-planning` off and on."""

import os
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pnpfast
from pnpfast.tiling.sampling import ImageSampler

from ..support import smooth_image

IMAGE = np.random.default_rng(0).random((160, 512), np.float32)
PSF = pnpfast.psf.gaussian(1)
TILED_OPTIONS = {"denoiser": smooth_image, "method": pnpfast.Anneal(1), "memory": 24e6}

SOURCES = {
    "array": lambda x: x,
    "single tile": lambda x: x[:30, :30],
    "rechunked": lambda x: (2 * x)[3:].rechunk(77),
    "concatenated": lambda x: da.concatenate([x[:80], x[80:] + 1]),
    "overlapped": lambda x: x.map_overlap(np.square, 2, boundary="reflect"),
    "reduced": lambda x: da.stack([x, 3 * x]).mean(0),
    "persisted": lambda x: (x + 1).persist(),
}


@pytest.mark.parametrize("source", SOURCES)
def test_lazy_result_equals_eager_result(source):
    image = SOURCES[source](da.from_array(IMAGE, 100))
    actual, expected = (
        pnpfast.deblur(image, PSF, **TILED_OPTIONS),
        pnpfast.deblur(image.compute(), PSF, **TILED_OPTIONS),
    )
    assert type(actual.image) is da.Array
    assert_array_equal((2 * actual.image)[5:].compute(), 2 * expected.image[5:])
    assert actual.noise.compute() == expected.noise


def test_different_inputs_have_different_keys():
    images = [pnpfast.inpaint(da.from_array(x, 100), True, **TILED_OPTIONS).image for x in (IMAGE, 2 * IMAGE)]
    assert_array_equal((images[1] - images[0]).compute(), IMAGE)


EVENTS = []


def record_read(block):
    EVENTS.append("read")
    return block


def test_chunks_are_read_again_after_sampling_and_not_retained(monkeypatch):
    estimate = ImageSampler.estimate_shared_parameters

    def record_estimate(*arguments):
        EVENTS.append("estimate")
        return estimate(*arguments)

    monkeypatch.setattr(ImageSampler, "estimate_shared_parameters", record_estimate)
    chunks = da.from_array(IMAGE, 128).map_blocks(record_read, meta=np.empty((0, 0), np.float32))
    image = pnpfast.deblur(chunks.rechunk(100), PSF, **TILED_OPTIONS).image
    EVENTS.clear()
    image.compute(scheduler="synchronous")
    assert EVENTS == ["read"] * 8 + ["estimate"] + ["read"] * 8


def test_this_module_passes_with_query_planning():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "not query_planning"]
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}  # read once, when dask.array is imported
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
