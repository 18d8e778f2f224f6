"""Reading and writing image files. The suffix selects the format; `registry.FORMATS` lists them.

Example:
    (image,) = io.read_images(Path("in.tif"))
    io.write_images(Path("out.png"), image.create_result(restored_pixels), dtype="uint8")
"""

from .image import ImageData
from .reading import convert_read_errors, list_source_files, read_images
from .writing import check_writable, write_images

__all__ = ["ImageData", "check_writable", "convert_read_errors", "list_source_files", "read_images", "write_images"]
