"""The state from which a later run resumes: a record of each output, and the finished tiles."""

import json
import os
import shutil
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.regions import Region
from ..io.atomic import HIDDEN_PREFIX, get_hidden_path, replace_atomically
from ..solver.statistics import SolveStatistics
from ..tiling.grid import Grid, TileIndex, blend_tiles
from .executors import SolveMetrics
from .messages import convert_write_errors

RECORD_FORMAT = 1
"""Part of every digest, so that the records and tiles of another format are never used."""


def compute_digest(*values: Any) -> str:
    """Return the hexadecimal SHA-256 of `values` as JSON. Values that JSON lacks are converted with `str`."""
    return sha256(json.dumps([RECORD_FORMAT, *values], sort_keys=True, default=str).encode()).hexdigest()


def stat_files(path: Path) -> list[os.stat_result]:
    """Return the status of the file `path`, or of each file in the Zarr store `path`."""
    return [member.stat() for member in sorted(filter(Path.is_file, [path, *path.rglob("*")]))]


def compute_stamp(path: Path) -> str:
    """Return a digest that changes when the file `path` does, or any file in the Zarr store `path`."""
    return compute_digest([(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in stat_files(path)])


def _write_text(path: Path, text: str) -> None:
    with convert_write_errors(path), replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    """Write standard JSON, in which NaN and infinities are null."""
    finite_content = json.loads(json.dumps(content), parse_constant=lambda _: None)
    _write_text(path, json.dumps(finite_content, indent=indent))


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


class ResumeRecord:
    """Records the `key` under which `outputs` were written. Without an output `directory`, nothing is stored."""

    def __init__(self, directory: Path | None, outputs: list[Path], key: str) -> None:
        """`outputs` are the result and any plot. `key` is a digest of everything on which they depend."""
        self.key = key
        self._outputs = outputs
        self._path = None
        if directory:
            name = compute_digest(outputs[0].relative_to(directory))[:32]
            self._path = directory / HIDDEN_PREFIX / f"{name}.json"

    def _describe_state(self) -> dict[str, Any]:
        return {"format": RECORD_FORMAT, "key": self.key, "outputs": [compute_stamp(path) for path in self._outputs]}

    def load(self) -> dict[str, Any] | None:
        """Return the stored report entry, or None unless the outputs were written under `key` and are unchanged."""
        stored = _read_json(self._path) if self._path else None
        return stored["entry"] if isinstance(stored, dict) and stored.get("made") == self._describe_state() else None

    def save(self, entry: dict[str, Any]) -> None:
        """Store the report `entry` with the current state of the outputs."""
        if self._path:
            write_json(self._path, {"made": self._describe_state(), "entry": entry})


def has_tiles(target: Path) -> bool:
    """Return whether a run has left tiles of the output `target`."""
    return get_hidden_path(target, "tiles").exists()


def remove_tiles(target: Path) -> None:
    """Remove all saved tiles of the output `target`."""
    shutil.rmtree(get_hidden_path(target, "tiles"), ignore_errors=True)


def prepare_tile_directory(target: Path, key: str) -> Path:
    """Return the directory for the tiles of `target` under `key`. Tiles that were saved under another are removed."""
    directory = get_hidden_path(target, "tiles") / key
    if not directory.exists():
        remove_tiles(target)
    return directory


class TileStore:
    """The tiles of one result, each as an .npy and a .json file. Slicing the store blends them into the result."""

    dtype = np.dtype(np.float32)

    def __init__(self, directory: Path, grid: Grid) -> None:
        self._directory = directory
        self._grid = grid
        self.shape = grid.result_shape
        self.ndim = len(grid.result_shape)
        self.chunks = tuple(
            {"Y": 512, "X": 2048, "C": length}.get(axis, 1)
            for axis, length in zip(grid.axes, grid.result_shape, strict=True)
        )

    def _get_path(self, tile: TileIndex, suffix: str) -> Path:
        name = compute_digest(self._grid.get_window(tile), self._grid.get_blended_region(tile))[:32]
        return self._directory / f"{name}{suffix}"

    def load_metrics(self, tile: TileIndex) -> SolveMetrics | None:
        """Return the metrics of `tile`, or None unless it has been saved."""
        if not self._get_path(tile, ".npy").is_file():
            return None
        fields = _read_json(self._get_path(tile, ".json"))
        return SolveMetrics(SolveStatistics.from_json(fields), fields["seconds"]) if fields else None

    def save(self, tile: TileIndex, pixels: NDArray, metrics: SolveMetrics) -> None:
        """Save the result `pixels` of `tile`, multiplied by its blending weights, and then its `metrics`."""
        weighted = self._grid.apply_blend_weights(tile, pixels)
        with replace_atomically(self._get_path(tile, ".npy")) as temporary_path, temporary_path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(weighted))
            file.write(weighted.data)  # np.save would drop the errno of a failed write
        fields = metrics.statistics.to_json(bool(self._grid.batch_axes)) | {"seconds": metrics.seconds}
        _write_text(self._get_path(tile, ".json"), json.dumps(fields))  # unlike `write_json`, this keeps NaN

    def __getitem__(self, index: Region) -> NDArray:
        region = tuple(slice(*span.indices(length)[:2]) for span, length in zip(index, self.shape, strict=True))
        pieces = [
            (self._grid.get_blended_region(tile), np.load(self._get_path(tile, ".npy"), mmap_mode="r"))
            for tile in self._grid.find_contributing_tiles(region)
        ]
        return blend_tiles(region, pieces)
