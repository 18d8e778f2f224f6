"""OME-XML: the files of a multi-file OME-TIFF set, and the metadata of each image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_URL, uuid5
from xml.etree import ElementTree

import tifffile

from .image import ImageData
from .length_units import MICROMETRES_PER_UNIT
from .metadata import Optics

_PIXEL_UNITS = ("", "pixel", "pixels")
_IMMERSION_INDICES = {"Oil": 1.515, "Water": 1.333, "WaterDipping": 1.333, "Glycerol": 1.47, "Air": 1.0}


class FileSet:
    """The files that the OME-XML of a TIFF declares. Any other TIFF is a set of one file.

    Attributes:
        entry_path: The TIFF through which the whole set is read.
        companion_xml: The OME-XML, if it is in a companion file instead of in `entry_path`.
        paths: Files with pixel data in declaration order, then the metadata file. They need not exist.
        images: The Image elements that have pixel data.
    """

    def __init__(self, path: Path) -> None:
        self.entry_path, self.paths = path, [path]
        self.companion_xml: str | None = None
        self.images: list[ElementTree.Element] = []
        self._experimenters: dict[str | None, dict[str, str]] = {}
        self._objectives: dict[str | None, dict[str, str]] = {}
        self._instruments: list[ElementTree.Element] = []
        if (root := _parse_embedded_xml(path)) is None:
            return
        metadata_path = path
        if (reference := root.find("{*}BinaryOnly")) is not None:
            metadata_path = path.parent / reference.attrib["MetadataFile"]
            if not metadata_path.is_file():
                self.paths.append(metadata_path)
                return
            root = self._load_metadata_file(metadata_path)
        self.images = [image for image in root.findall("{*}Image") if image.find("{*}Pixels/{*}TiffData") is not None]
        self._experimenters = {person.get("ID"): person.attrib for person in root.findall("{*}Experimenter")}
        self._objectives = {lens.get("ID"): lens.attrib for lens in root.findall("{*}Instrument/{*}Objective")}
        self._instruments = root.findall("{*}Instrument")
        declared = [
            _resolve_file(block.find("{*}UUID"), root, metadata_path)
            for block in root.findall("{*}Image/{*}Pixels/{*}TiffData")
        ]
        self.paths = list(dict.fromkeys([*declared, metadata_path]))
        if path not in self.paths:
            self.paths.append(path)

    def _load_metadata_file(self, path: Path) -> ElementTree.Element:
        if path.suffix.lower() in (".ome", ".xml"):
            root = ElementTree.parse(path).getroot()
            self.companion_xml = ElementTree.tostring(root, encoding="unicode")
            return root
        if (embedded := _parse_embedded_xml(path)) is None:
            raise ValueError(f"its metadata file {path.name} contains no OME-XML")
        self.entry_path = path
        return embedded

    def check_files_exist(self) -> None:
        """Raise ValueError, which names them, if any files of the set are missing."""
        if missing := [path.name for path in self.paths if not path.is_file()]:
            names = ", ".join(missing[:5]) + (", ..." if len(missing) > 5 else "")
            raise ValueError(f"{len(missing)} of the {len(self.paths)} files of its OME-TIFF set are missing: {names}")

    def count_planes(self) -> int:
        """Return the number of TIFF pages that the images declare."""
        plane_count = 0
        for image in self.images:
            pixels = image.findall("{*}Pixels")[0]
            channel = pixels.find("{*}Channel")
            sample_count = 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
            size_z, size_c, size_t = (int(pixels.get(f"Size{axis}", 1)) for axis in "ZCT")
            plane_count += size_z * size_t * max(size_c // sample_count, 1)
        return plane_count

    def read_metadata(self, index: int) -> tuple[dict[str, tuple[float, str]], dict[str, Any]]:
        """Return the size and unit of a pixel along each axis of an image, and its metadata for `tifffile.OmeXml`."""
        image = self.images[index]
        pixels = image.findall("{*}Pixels")[0]
        sizes = {
            axis: (float(size), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
            for axis in "XYZ"
            if (size := pixels.get(f"PhysicalSize{axis}"))
        }
        metadata: dict[str, Any] = {key: value for key, value in pixels.items() if key.startswith("TimeIncrement")}
        metadata["Channel"] = [
            {key: value for key, value in channel.items() if key not in ("ID", "SamplesPerPixel")}
            for channel in pixels.findall("{*}Channel")
        ]
        texts = {key: image.findtext(f"{{*}}{key}") for key in ("AcquisitionDate", "Description")}
        metadata |= {key: text for key, text in (texts | {"Name": image.get("Name")}).items() if text}
        if (reference := image.find("{*}ExperimenterRef")) is not None:
            metadata["Experimenter"] = self._experimenters.get(reference.get("ID"))
        return sizes, metadata

    def read_instrument(self, index: int) -> tuple[str, ...]:
        """Return the XML of the file's instruments, and then of an image's references to them."""
        references = [self.images[index].find(f"{{*}}{name}") for name in ("InstrumentRef", "ObjectiveSettings")]
        elements = [*self._instruments, *(element for element in references if element is not None)]
        return tuple(ElementTree.tostring(element, encoding="unicode") for element in elements)

    def read_optics(self, index: int) -> Optics:
        """Return the objective and the wavelengths of an image. By default a file's only objective is used."""
        image = self.images[index]
        element = image.find("{*}ObjectiveSettings")
        settings = {} if element is None else element.attrib
        only_objective = next(iter(self._objectives.values())) if len(self._objectives) == 1 else {}
        objective = self._objectives.get(settings.get("ID"), only_objective)
        medium = objective.get("Immersion", "") if settings.get("Medium", "Other") == "Other" else settings["Medium"]
        channels = image.findall("{*}Pixels/{*}Channel")
        return Optics(
            _parse_positive_number(objective.get("LensNA")),
            _parse_positive_number(settings.get("RefractiveIndex")) or _IMMERSION_INDICES.get(medium),
            tuple(_read_wavelength(channel, "EmissionWavelength") for channel in channels),
            tuple(_read_wavelength(channel, "ExcitationWavelength") for channel in channels),
        )


def _parse_positive_number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if number > 0 else None


def _read_wavelength(channel: ElementTree.Element, attribute: str) -> float | None:
    """Return the value of `attribute` in nanometres, or None if it is missing or invalid."""
    value = _parse_positive_number(channel.get(attribute))
    micrometres = MICROMETRES_PER_UNIT.get(channel.get(f"{attribute}Unit", "nm"))
    return value * (1000 * micrometres) if value and micrometres else None


def _parse_embedded_xml(path: Path) -> ElementTree.Element | None:
    with tifffile.TiffFile(path) as file:
        return ElementTree.fromstring(xml) if (xml := file.ome_metadata) else None


def _resolve_file(uuid: ElementTree.Element | None, root: ElementTree.Element, metadata_path: Path) -> Path:
    """Return the file that a TiffData element refers to. A renamed file still refers to itself by its UUID."""
    if uuid is None or (uuid.text or "").strip().lower() == root.get("UUID", "").strip().lower() != "":
        return metadata_path
    return metadata_path.parent / uuid.get("FileName", uuid.text or "")


def build_metadata(image: ImageData, file_name: str) -> dict[str, Any]:
    """Return the `metadata` argument of `TiffWriter.write`, less the axes."""
    if image.unit in MICROMETRES_PER_UNIT:
        unit = "µm"
    elif image.tiff.ome is not None:
        unit = image.unit
    else:
        unit = "pixel" if image.unit in _PIXEL_UNITS else "reference frame"
    metadata = dict(image.tiff.ome or {})
    for axis, size in image.pixel_size.items():
        metadata[f"PhysicalSize{axis}"] = size * MICROMETRES_PER_UNIT.get(image.unit, 1)
        metadata[f"PhysicalSize{axis}Unit"] = unit
    if image.provenance:
        metadata["MapAnnotation"] = {"Namespace": "pnpfast", **image.provenance}
    metadata["UUID"] = str(uuid5(NAMESPACE_URL, ascii(file_name)))  # a random UUID would make reruns differ
    return metadata


def _parse_without_namespace(xml: str) -> ElementTree.Element:
    """Parse `xml`, and drop its references to annotations, which a result does not have."""
    root = ElementTree.fromstring(xml)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element[:] = [child for child in element if not child.tag.endswith("AnnotationRef")]
    return root


def insert_instruments(path: Path, images: Sequence[ImageData]) -> None:
    """Add the instruments of `images`, which tifffile cannot write, to their OME-TIFF `path`."""
    if not any(image.tiff.ome_instrument for image in images):
        return
    root = _parse_embedded_xml(path)
    assert root is not None
    namespace, instruments = root.tag[1:].partition("}")[0], {}
    targets = root.findall("{*}Image")
    for image, target in zip(images, targets, strict=True):
        for element in map(_parse_without_namespace, image.tiff.ome_instrument):
            if element.tag == "Instrument":
                instruments[element.get("ID")] = element
            else:
                target.insert(list(target).index(target.findall("{*}Pixels")[0]), element)
    index = list(root).index(targets[0])
    root[index:index] = instruments.values()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    root.set("xmlns", namespace)
    tifffile.tiffcomment(path, ElementTree.tostring(root, encoding="UTF-8", xml_declaration=True))
