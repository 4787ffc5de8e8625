"""Conversion between `Volume` and the library's inputs: a path, a SimpleITK or nibabel image, or (array, affine)."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ThinSliceError
from ..volumes.validation import require_single_volume
from ..volumes.volume import Grid, Volume
from .files import read_volume

if TYPE_CHECKING:
    import SimpleITK as sitk
    from nibabel.spatialimages import SpatialImage
    from numpy.typing import ArrayLike

type Image = str | os.PathLike[str] | sitk.Image | SpatialImage | tuple[ArrayLike, ArrayLike]


def is_array_with_affine(image: Any) -> bool:
    """Return whether `image` is an (array, 4 x 4 affine) tuple, as opposed to a sequence of images."""
    return isinstance(image, tuple) and len(image) == 2 and getattr(image[1], "shape", None) == (4, 4)


def convert_to_volume(image: Any, series: str | int | None = None) -> Volume:
    """Convert any supported `Image` type to a volume. `series` selects one of several DICOM series at a path."""
    if isinstance(image, str | os.PathLike):
        return read_volume(Path(image).expanduser(), None if series is None else str(series))
    if series is not None:
        raise ThinSliceError(f"series={series!r} requires a DICOM path, got a {type(image).__name__}. Omit series.")
    if is_array_with_affine(image):
        return _convert_from_array(np.asarray(image[0]), np.asarray(image[1], float))
    if hasattr(image, "dataobj"):
        from .nifti import convert_from_nibabel as from_nibabel
        from .thickness import read_thickness_metadata

        filename = image.get_filename()
        volume = from_nibabel(image)
        return (
            read_thickness_metadata(Path(filename)).apply_to_volume(volume)
            if filename and Path(filename).is_file()
            else volume
        )
    if hasattr(image, "GetPixelID"):
        from ..volumes.sitk_conversion import convert_from_sitk

        return convert_from_sitk(image)
    raise ThinSliceError(
        f"Unsupported image type {type(image).__name__}. Pass a path, a SimpleITK or nibabel image, or a tuple of an"
        " array and its 4 x 4 affine."
    )


def _convert_from_array(array: np.ndarray, affine: np.ndarray) -> Volume:
    """Convert `array`, shaped (i, j, k) or (1, i, j, k), and its voxel-to-RAS `affine` to a volume."""
    if array.ndim == 4 and len(array) == 1:  # TorchIO and MONAI put a channel first
        array = array[0]
    if array.ndim != 3:
        raise ThinSliceError(f"The array's shape is {array.shape}. Give (i, j, k), or (1, i, j, k) with one channel.")
    require_single_volume(array.shape, 2 if array.dtype.kind == "c" else 1, "the array")
    grid = Grid.from_affine(array.T.shape, affine)
    return Volume(array.T, grid.origin, grid.axis_vectors)


def convert_to_input_type(volume: Volume, input_image: Any) -> Any:
    """Convert `volume` to the type of `input_image`, or to a SimpleITK image if that is a path."""
    if is_array_with_affine(input_image):
        return volume.voxels.T[None] if len(np.shape(input_image[0])) == 4 else volume.voxels.T, volume.grid.affine
    if hasattr(input_image, "dataobj"):
        from .nifti import convert_to_nibabel as to_nibabel

        return to_nibabel(volume)
    from ..volumes.sitk_conversion import convert_to_sitk

    image = convert_to_sitk(volume)
    return image[:, :, 0] if hasattr(input_image, "GetDimension") and input_image.GetDimension() == 2 else image
