"""The inputs and outputs of a learned method, which training and inference share.

The input is a few adjacent through-plane images with their neighbours, shaped (batch, plane, slice, pixel). For every
acquired voxel, the output holds the cosine coefficients of the residual to bicubic interpolation, shaped (batch, plane,
slice, coefficient, pixel). The cosines span slightly more than one slice, so one output serves any ratio.

A streaming network also takes states, each shaped (1, channel, slice, pixel), and returns the next ones after its
output. It is called on consecutive planes, and reads most of the neighbours from its states instead of computing them
again. From zero states, its output is exact after twice as many planes as it has neighbours beyond FEATURE_RADIUS.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..volumes.slice_model import SliceModel
from .recipe_file import require_between

_SUPPORT_RADIUS = 0.75  # slices on each side of a voxel that its residual covers
_NAMED_PROFILES = ("gaussian", "flat-top", "bicubic", "fourier")
GEOMETRY_FEATURE_COUNT = 3 + len(_NAMED_PROFILES)
FEATURE_RADIUS = 2  # of the neighbours of a streaming network, those that it reads from its input and not its states
VIEW_COUNT = 4  # the mirrored and transposed views of the self-ensemble


@dataclass(frozen=True)
class InputSpec:
    """The input layout of a learned method. Pairs are (slices, pixels), and the field names are stored keys."""

    planes: int
    neighbours: int
    terms: int
    multiples: tuple[int, int]
    halos: tuple[int, int]
    views: int = 1  # the size of the self-ensemble
    agreement: float = 0  # the weight of the data consistency step, from 0 to 1
    states: tuple[int, ...] = ()  # the channels of each state of a streaming network

    def __post_init__(self) -> None:
        require_between(self, planes=(1, 128), neighbours=(0, 64), terms=(1, 64), multiples=(1, 64), halos=(0, 2048))
        require_between(self, views=(1, VIEW_COUNT), agreement=(0, 1), states=(1, 4096))


def compute_geometry_features(slice_model: SliceModel, pixel_mm: float) -> np.ndarray:
    """Return the conditioning vector for `slice_model` and pixels of `pixel_mm`. An unknown profile sets no flag.

    The features are clipped to the range that training covers, where the network's behaviour is known.
    """
    log_sizes = [
        math.log(slice_model.spacing / pixel_mm / 4),
        3 * math.log(slice_model.thickness / slice_model.spacing),
        2 * math.log(pixel_mm),
    ]
    bounded = np.clip(log_sizes, [-1.25, -2.4, -0.87], [1.05, 0.7, 0.45])
    return np.array([*bounded, *(slice_model.profile == name for name in _NAMED_PROFILES)], np.float32)


def build_residual_matrix(slice_count: int, positions: np.ndarray, coefficient_count: int) -> np.ndarray:
    """Return the matrix from cosine coefficients to the residual at `positions`, where slice i lies at i.

    Its shape is (len(positions), slice_count * coefficient_count).
    """
    slice_indices = np.arange(slice_count)
    # Neighbouring slices cross-fade, which avoids seams. The first and last slices keep full weight outwards.
    distances = np.abs(np.clip(positions, 0, slice_count - 1)[:, None] - slice_indices)
    weights = np.sin(np.pi / 2 * np.clip((_SUPPORT_RADIUS - distances) / (2 * _SUPPORT_RADIUS - 1), 0, 1)) ** 2
    rows, columns = np.nonzero(weights)
    phases = np.pi * (positions[rows] - columns + _SUPPORT_RADIUS) / (2 * _SUPPORT_RADIUS)
    matrix = np.zeros((len(positions), slice_count, coefficient_count), np.float32)
    matrix[rows, columns] = (
        weights[rows, columns, None]
        * np.cos(np.outer(phases, range(coefficient_count)))
        / (1 + np.arange(coefficient_count) / 2)
    )
    return matrix.reshape(len(positions), -1)
