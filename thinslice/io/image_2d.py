"""Reading and writing single 2-D images (PNG, TIFF, JPEG, BMP)."""

from pathlib import Path

import numpy as np

from ..errors import ThinSliceError
from ..volumes.volume import Volume
from .atomic_write import write_atomically

_WRITABLE_SUFFIXES = (".png", ".tif", ".tiff")
_READABLE_SUFFIXES = (*_WRITABLE_SUFFIXES, ".jpg", ".jpeg", ".bmp")


def is_2d_image(path: Path) -> bool:
    """Return whether `path` has the suffix of a 2-D image format."""
    return path.suffix.lower() in _READABLE_SUFFIXES


def read_2d_image(path: Path) -> Volume:
    """Read a single-page grayscale image as a volume shaped (1, row, column), with 1 mm spacing."""
    from PIL import Image

    with Image.open(path) as image:
        if getattr(image, "n_frames", 1) > 1:
            raise ThinSliceError(
                f"Not a single image: {path} has several pages. Save it as NIfTI or NRRD, with its spacing."
            )
        pixels = np.asarray(image if image.mode[0] in "IF" or image.mode == "L" else image.convert("RGB"))
    if pixels.ndim == 3:  # viewers often save grayscale as three equal channels
        if np.ptp(pixels, axis=2).any():
            raise ThinSliceError(f"Not a grey-scale volume: {path} is in colour. Convert it to grey.")
        pixels = pixels[..., 0]
    return Volume(pixels[None].astype(pixels.dtype.newbyteorder("=")), np.zeros(3), np.eye(3)[::-1])


def require_2d_writable(volume: Volume, path: Path) -> None:
    """Raise ThinSliceError unless `volume` has one slice, and a dtype that the format of `path` can store."""
    if len(volume.voxels) > 1 or path.suffix.lower() not in _WRITABLE_SUFFIXES:
        raise ThinSliceError(
            f"Cannot write {path.name}. A volume needs a volume format; one image can be .png or .tif."
        )
    if path.suffix.lower() == ".png" and volume.voxels.dtype not in (np.uint8, np.uint16):
        raise ThinSliceError(
            f"Cannot write {path.name}: PNG holds only uint8 or uint16, got {volume.voxels.dtype}."
            " Write a .tif instead."
        )


def write_2d_image(volume: Volume, source_dtype: np.dtype, path: Path) -> None:
    """Write the single slice of `volume` atomically. PNG is rounded and clipped to `source_dtype`; TIFF is not."""
    from PIL import Image

    pixels = volume.voxels[0]
    if path.suffix.lower() == ".png":
        pixels = np.clip(np.rint(pixels), 0, np.iinfo(source_dtype).max).astype(source_dtype)
    with write_atomically(path) as temporary_path:
        Image.fromarray(pixels).save(temporary_path)
