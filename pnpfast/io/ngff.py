"""OME-Zarr (NGFF) image metadata, versions 0.1 to 0.6."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from .image import ImageData
from .length_units import MICROMETRES_PER_UNIT

_VERSIONS = ("0.1", "0.2", "0.3", "0.4", "0.5", "0.6")
_DEFAULT_AXES = list("tczyx")  # before version 0.3

Json = dict[str, Any]


def get_ome_attributes(attributes: Json) -> Json:
    """Return the OME part of a group's `attributes`, which is under the key "ome" from version 0.5 on."""
    return attributes.get("ome", attributes)


def has_image(attributes: Json) -> bool:
    """Return whether a group's `attributes` describe a multiscale image."""
    return "multiscales" in get_ome_attributes(attributes)


def _compose_transformations(transformations: list[Json], axis_count: int) -> tuple[list[float], list[float]]:
    """Return the scale and translation that are equivalent to `transformations`."""
    scale, translation = [1.0] * axis_count, [0.0] * axis_count
    for transformation in transformations:
        for step in transformation.get("transformations", [transformation]):
            kind = step["type"]
            if kind == "scale" and kind in step:
                scale = [a * b for a, b in zip(scale, step[kind], strict=True)]
                translation = [a * b for a, b in zip(translation, step[kind], strict=True)]
            elif kind == "translation" and kind in step:
                translation = [a + b for a, b in zip(translation, step[kind], strict=True)]
            elif kind != "identity":
                raise ValueError(f"it has the transformation {step}; expected an inline scale or translation")
    return scale, translation


def _contains_path(node: Any) -> bool:
    """Whether a JSON value refers to another array or group."""
    if isinstance(node, dict):
        return bool(node.get("path")) or _contains_path(list(node.values()))
    return isinstance(node, list) and any(map(_contains_path, node))


@dataclass(frozen=True)
class Multiscale:
    """The first multiscale image that the attributes of a group describe."""

    attributes: Json

    def __post_init__(self) -> None:
        version = str(get_ome_attributes(self.attributes).get("version") or self._entry.get("version", _VERSIONS[0]))
        if not version.startswith(_VERSIONS) or version[3:4].isdigit():
            raise ValueError(f"it is OME-Zarr version {version}; expected {_VERSIONS[0]} to {_VERSIONS[-1]}")

    @property
    def _entry(self) -> Json:
        return get_ome_attributes(self.attributes)["multiscales"][0]

    @property
    def _transformations(self) -> list[Json]:
        """The coordinate transformations of the finest level."""
        return self._entry["datasets"][0].get("coordinateTransformations", [])

    @property
    def _intrinsic_system(self) -> Json | None:
        """From version 0.6 on, the coordinate system to which the levels are mapped."""
        if "coordinateSystems" not in self._entry:
            return None
        output = self._transformations[0]["output"]
        systems = {system["name"]: system for system in self._entry["coordinateSystems"]}
        return systems[output if isinstance(output, str) else output["name"]]

    @property
    def axes(self) -> list[Json]:
        """The axes in storage order, each with a "name" and possibly a "type" and a "unit"."""
        axes = (self._intrinsic_system or self._entry).get("axes", _DEFAULT_AXES)
        return [axis if isinstance(axis, dict) else {"name": axis} for axis in axes]

    @property
    def level_paths(self) -> list[str]:
        """The path of each level's array in the group, finest first."""
        return [dataset["path"] for dataset in self._entry["datasets"]]

    def get_pixel_sizes(self, names: str) -> dict[str, tuple[float, str]]:
        """Return the size and unit of a pixel along each spatial axis. `names` has one letter for each axis."""
        if not self._transformations:
            return {}
        shared = [] if self._intrinsic_system else self._entry.get("coordinateTransformations", [])
        scale, _ = _compose_transformations(self._transformations + shared, len(names))
        sizes = {
            name: (size, axis.get("unit", ""))
            for name, size, axis in zip(names, scale, self.axes, strict=True)
            if name in "ZYX"
        }
        # An unknown scale is stored as 1 without a unit. It is meaningful only relative to another unitless scale.
        unknown = (1, "")
        if sizes.get("Z") == unknown:
            del sizes["Z"]
        return {} if set(sizes.values()) == {unknown} else sizes

    def regrid(self, image: ImageData, value_scale: float) -> "Multiscale":
        """Return the metadata of the result `image`, whose values are multiplied by `value_scale`.

        It has as many levels as this image, each half as fine as the previous one.
        """
        attributes = deepcopy(self.attributes)
        ome = get_ome_attributes(attributes)
        entry = {key: value for key, value in ome["multiscales"][0].items() if key not in ("type", "metadata")}
        shared = entry.pop("coordinateTransformations", [])
        if inline := [step for step in shared if not _contains_path(step)]:  # labels and other arrays are not copied
            entry["coordinateTransformations"] = inline
        ome["multiscales"] = [entry | {"datasets": self._build_levels(image)}]
        if value_scale != 1:
            for channel in ome.get("omero", {}).get("channels", []):
                channel["window"] = {key: value * value_scale for key, value in channel.get("window", {}).items()}
        return Multiscale(attributes)

    def _build_levels(self, image: ImageData) -> list[Json]:
        scale, translation = _compose_transformations(self._transformations, len(image.file_axes))
        plane_axes = [image.file_axes.index(name) for name in "YX"]
        for axis, start in zip(plane_axes, image.origin, strict=True):
            translation[axis] += scale[axis] * (start + (1 / image.factor - 1) / 2)  # of the first pixel's centre
            scale[axis] /= image.factor
        levels = []
        shortest_side = min(image.get_length("Y"), image.get_length("X"))
        for level in range(min(len(self.level_paths), shortest_side.bit_length())):
            steps: list[Json] = [
                {"type": "scale", "scale": list(scale)},
                {"type": "translation", "translation": list(translation)},
            ]
            if system := self._intrinsic_system:
                endpoints = {"input": {"path": str(level)}, "output": {"name": system["name"]}}
                steps = [{"type": "sequence", "transformations": steps} | endpoints]
            levels.append({"path": str(level), "coordinateTransformations": steps})
            for axis in plane_axes:
                translation[axis] += scale[axis] / 2
                scale[axis] *= 2
        return levels


def create_multiscale(image: ImageData, names: str) -> Multiscale:
    """Return version 0.5 metadata for an image from another format, whose axes are `names`."""
    axes = [{"name": name.lower(), "type": {"T": "time", "C": "channel"}.get(name, "space")} for name in names]
    for axis, name in zip(axes, names, strict=True):
        if image.unit in MICROMETRES_PER_UNIT and name in image.pixel_size:
            axis["unit"] = "micrometer"
    unit_scale = MICROMETRES_PER_UNIT.get(image.unit, 1)
    scale = [image.pixel_size[name] * unit_scale if name in image.pixel_size else 1.0 for name in names]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    return Multiscale({"ome": {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}})
