"""Renders planes of a volume as greyscale images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..io.atomic_write import write_atomically
from ..volumes.intensity import IntensityNormalizer
from ..volumes.orientation import Orientation
from ..volumes.volume import Volume

_CAPTION_HEIGHT = 30
# The anatomical directions at the left, top, right and bottom of a displayed plane.
ORIENTATION_LABELS = {
    "axial": "RALP",
    "coronal": "RSLI",
    "sagittal": "ASPI",
}


def get_display_planes(volume: Volume, plane: str) -> tuple[np.ndarray, tuple[float, float]]:
    """Return a view of `volume` as planes in radiological convention, and a plane's width and height in mm."""
    orientation = Orientation.for_display(volume.grid, plane)
    planes = orientation.to_canonical(volume.voxels)
    height, width = (volume.grid.spacing[axis] * volume.voxels.shape[axis] for axis in orientation.order[1:])
    return planes, (width, height)


def compute_display_window(volume: Volume, white_level: float = 2) -> tuple[float, float]:
    """Return the intensities of black and white: the background, and the normalized intensity `white_level`."""
    normalizer = IntensityNormalizer.from_voxels(
        np.nan_to_num(np.moveaxis(volume.voxels, volume.grid.spacing.argmax(), 0))
    )
    return normalizer.background, normalizer.background + white_level * normalizer.scale


def render_grayscale(plane: np.ndarray, window: tuple[float, float]) -> Image.Image:
    """Return `plane` as an 8-bit image with one pixel per voxel. `window` is (black, white)."""
    scaled = (np.nan_to_num(plane) - np.float32(window[0])) * (255 / (window[1] - window[0]))
    return Image.fromarray(np.clip(scaled + 0.5, 0, 255).astype(np.uint8))


def render_side_by_side(volumes: Mapping[str, Volume], plane: str, position: float, zoom: float = 2.5) -> Image.Image:
    """Render the plane at `position` (0 to 1) of each volume, in one window and without interpolation.

    `zoom` is in pixels per mm.
    """
    window = compute_display_window(next(iter(volumes.values())))
    images = []
    for volume in volumes.values():
        planes, size = get_display_planes(volume, plane)
        image = render_grayscale(planes[int(position * len(planes))], window)
        images.append(image.resize((round(size[0] * zoom), round(size[1] * zoom)), Image.Resampling.NEAREST))
    return add_captions(images, list(volumes))


def add_captions(images: Sequence[Image.Image], captions: Sequence[str]) -> Image.Image:
    """Return `images` in one row, each below its caption."""
    width, height = (max(sizes) for sizes in zip(*(image.size for image in images), strict=True))
    montage = Image.new("L", (width * len(images), height + _CAPTION_HEIGHT))
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        montage.paste(image, (index * width, _CAPTION_HEIGHT + (height - image.height) // 2))
        text_position = ((index + 0.5) * width, _CAPTION_HEIGHT / 2)
        ImageDraw.Draw(montage).text(text_position, caption, 255, ImageFont.load_default(17), "mm")
    return montage


def save_png(image: Image.Image, path: Path) -> None:
    """Write `image` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "PNG", optimize=True)
