"""Intensity augmentation: lookup tables for a volume's tissue contrast and for a synthetic scalp."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from .packing import VolumeSummary

SCALP_ENTRIES_PER_MM = 12
_SCALP_LAYERS_MM = {  # the range of each layer's thickness, from the brain outwards
    "fluid": (0.3, 2.5),
    "dura": (0.3, 1),
    "inner table": (1, 2.5),
    "marrow": (0.5, 3.5),
    "outer table": (1, 2),
    "muscle": (0.3, 2),
    "fat": (2, 5),
    "skin": (1, 1.8),
}


def sample_contrast_table(volume: VolumeSummary, bright_fat_probability: float, rng: Generator) -> np.ndarray:
    """Draw a normalized intensity for each of the 256 quantized values. A real FLAIR mostly keeps its contrast."""
    source = volume.intensities
    if volume.is_flair and rng.random() < 0.85:
        table = source ** rng.uniform(0.7, 1.4)
        if rng.random() < 0.4:  # 2-D FLAIR separates grey from white matter more than 3-D FLAIR does
            table = table + rng.uniform(-0.05, 0.15) * np.tanh((table - 1) / 0.25) * np.minimum(table, 1)
        return (table * rng.lognormal(0, 0.13)).astype(np.float32)
    if rng.random() < 0.45:
        table = source ** rng.uniform(0.7, 1.3)
    else:
        table = _sample_piecewise_table(volume, bright_fat_probability, rng)
    foreground = volume.foreground_intensities
    typical_intensity = np.quantile(np.interp(foreground[:: len(foreground) // 50 + 1], source, table), 0.55)
    return (table * rng.lognormal(0, 0.15) / typical_intensity).astype(np.float32)


def _sample_piecewise_table(volume: VolumeSummary, bright_fat_probability: float, rng: Generator) -> np.ndarray:
    quantiles = rng.uniform([0.02, 0.25, 0.7, 0.995], [0.15, 0.55, 0.92, 0.995])
    knots = [0, *volume.foreground_intensities[(quantiles * len(volume.foreground_intensities)).astype(int)]]
    if rng.random() < 0.73:  # grey matter is brightest, as in FLAIR: a T1's white matter dips, a T2's fluid turns dark
        third = rng.uniform(0.55, 0.95)
        top = rng.uniform(1.3, 2.6) if rng.random() < bright_fat_probability else third * rng.uniform(0.2, 1.4)
        heights = [0, rng.uniform(0.05, 0.6), 1, third, top]
    else:
        heights = [0, *rng.uniform(0.1, 1.3, 4)]
    table = ndimage.gaussian_filter1d(np.interp(volume.intensities, knots, heights), 4, mode="nearest")
    table[0] = 0
    return table


def sample_scalp_table(rng: Generator) -> np.ndarray:
    """Draw 256 normalized intensities, at distances from the brain of 1 / SCALP_ENTRIES_PER_MM mm each."""
    boundaries_mm = np.cumsum(rng.uniform(*np.transpose(list(_SCALP_LAYERS_MM.values()))))
    fat = rng.uniform(1.0, 2.6) if rng.random() < 0.6 else rng.uniform(0.2, 0.9)
    intensities = [*rng.uniform([0.03, 0.1, 0.02], [0.25, 0.7, 0.1]), fat * rng.uniform(0.1, 0.8)]
    intensities += [rng.uniform(0.02, 0.1), rng.uniform(0.2, 0.7), fat, rng.uniform(0.2, 0.8), 0]
    table = np.array(intensities)[np.searchsorted(boundaries_mm, np.arange(256) / SCALP_ENTRIES_PER_MM)]
    return ndimage.gaussian_filter1d(table, 6)
