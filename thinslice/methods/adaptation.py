"""Test-time adaptation: fine-tuning a generator on one scan, with its in-plane axes as high-resolution ground truth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator

from ..models.cards import NetworkCard
from ..models.model_file import Model
from ..models.networks.export import replace_network
from ..models.networks.factory import load_network
from ..models.networks.training_utils import compute_mean_gain_db, compute_rms, create_autocast, move_for_training
from ..simulator.acquisition import ExampleBatch, acquire_slices, build_batch, unpack_parameters
from ..simulator.packing import FOREGROUND_THRESHOLD
from ..simulator.protocols import (
    MARGIN_SLICES,
    PHASE_COUNT,
    AcquisitionParameters,
    build_ideal_acquisition,
    compute_sample_positions,
)
from ..simulator.sampling import pack_parameters
from ..volumes.resampling import build_bspline_matrix, compute_centered_positions, resize_planes
from .inference.inference_grid import compute_inference_spacings, normalize_and_clip
from .method import MethodInput

_STEP_COUNT = 80
_LEARNING_RATE = 5e-5
_BLOCK_SHAPE = (12, 12, 48)  # slices, rows and columns. Rows lie along the scan's thick axis.
_BATCH_SIZE = 3
_VALIDATION_BATCH_COUNT = 8
_MIN_GAIN_DB = 0.1
_MAX_SLICE_COUNT = 64
_MAX_EMPTY_DRAWS = 50


@dataclass(frozen=True)
class _BlockSampler:
    """Draws examples from `upsampled`, the model's own result on cubic voxels, whose in-plane detail was acquired."""

    upsampled: np.ndarray
    method_input: MethodInput
    term_count: int
    device: torch.device
    rng: Generator

    @property
    def _ratio(self) -> float:
        return self.method_input.slice_model.spacing / self.method_input.in_plane_spacing_mm[0]

    @property
    def _length(self) -> int:
        """The in-plane pixels that a block's slices cover, with one slice of margin at each end."""
        return int((_BLOCK_SHAPE[0] + 1) * self._ratio) + 1

    def _find_start_indices(self, is_validation: bool) -> np.ndarray:
        """Return the planes at which a block may start. Every fourth band of planes is kept for validation."""
        depth = _BLOCK_SHAPE[1]
        is_member = (np.arange(len(self.upsampled)) // depth % 4 == 1) == is_validation
        return np.flatnonzero(np.convolve(is_member, np.ones(depth), "full")[depth - 1 :] == depth)

    def is_large_enough(self) -> bool:
        """Return whether both training and validation blocks fit into the scan."""
        is_wide_enough = min(self.upsampled.shape[1:]) >= max(self._length, _BLOCK_SHAPE[2])
        return is_wide_enough and all(self._find_start_indices(flag).size for flag in (False, True))

    def sample_batch(self, is_validation: bool = False) -> ExampleBatch:
        """Return a batch of random blocks, degraded with the scan's own forward model."""
        start_indices = self._find_start_indices(is_validation)
        examples = []
        for phase in self.rng.integers(PHASE_COUNT, size=_BATCH_SIZE).tolist():
            positions = (compute_sample_positions(_BLOCK_SHAPE[0], phase) + MARGIN_SLICES - 1) * self._ratio
            sampling = build_bspline_matrix(self._length, positions.clip(0, self._length - 1)).astype(np.float32)
            anatomy = np.tensordot(sampling, self._sample_block(start_indices), 1)
            examples.append(
                (
                    anatomy,
                    *build_ideal_acquisition(
                        self.method_input.slice_model,
                        self.method_input.in_plane_spacing_mm[0],
                        _BLOCK_SHAPE,
                        self.term_count,
                        phase,
                    ),
                )
            )
        blocks, *fields = unpack_parameters(pack_parameters(examples), self.device)
        acquisition = AcquisitionParameters(*fields)
        return build_batch(acquire_slices(blocks, acquisition), blocks, torch.zeros_like(blocks), acquisition)

    def _sample_block(self, start_indices: np.ndarray) -> np.ndarray:
        rng = self.rng
        _, depth, width = _BLOCK_SHAPE
        for _ in range(_MAX_EMPTY_DRAWS):
            slab = self.upsampled[rng.choice(start_indices) :][:depth]
            slab = slab.transpose((1, 0, 2) if rng.integers(2) else (2, 0, 1))
            row, column = rng.integers(np.array(slab.shape[::2]) - (self._length, width) + 1)
            block = slab[row : row + self._length, :, column : column + width]
            if np.abs(block).mean() > FOREGROUND_THRESHOLD:
                break
        return np.flip(block, tuple(np.flatnonzero(rng.random(3) < 0.5).tolist()))


def adapt_model(
    model: Model[NetworkCard],
    voxels: np.ndarray,
    method_input: MethodInput,
    upsample: Callable[[np.ndarray, MethodInput], np.ndarray],
    device_name: str,
) -> tuple[Model[NetworkCard], str]:
    """Return the model to use on `voxels`, and a notice that says why. `upsample` runs the unadapted `model`."""
    device = torch.device("cuda" if device_name != "cpu" and torch.cuda.is_available() else "cpu")
    normalized, isotropic_input = _prepare_isotropic_input(voxels, method_input)
    term_count = model.card.architecture.terms
    sampler = _BlockSampler(
        upsample(normalized, isotropic_input), isotropic_input, term_count, device, np.random.default_rng(0)
    )
    if not sampler.is_large_enough():
        return model, "The scan is too small to adapt to, so the model was used as it is."
    network = move_for_training(load_network(model), device)

    def compute_errors(batch: ExampleBatch) -> torch.Tensor:
        with create_autocast(device):
            coefficients = network.forward_block(batch.low_resolution, batch.geometry)
        return batch.compute_prediction(coefficients) - batch.ground_truth

    validation = [sampler.sample_batch(is_validation=True) for _ in range(_VALIDATION_BATCH_COUNT)]
    with torch.no_grad():
        initial_errors = torch.cat([compute_errors(batch) for batch in validation])
    optimizer = torch.optim.Adam(network.parameters())
    for step in range(_STEP_COUNT):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / _STEP_COUNT)
        compute_rms(compute_errors(sampler.sample_batch())).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        method_input.progress((step + 1) / _STEP_COUNT)
    with torch.no_grad():
        gain_db = float(
            compute_mean_gain_db(torch.cat([compute_errors(batch) for batch in validation]), initial_errors)
        )
    change = f"{gain_db:+.2f} dB on held-back slices, in-plane"
    if not gain_db >= _MIN_GAIN_DB:
        return model, f"Adapting did not help ({change}), so the model was used as it is."
    return replace_network(model, network), f"The model was adapted to this scan: {change}."


def _prepare_isotropic_input(voxels: np.ndarray, method_input: MethodInput) -> tuple[np.ndarray, MethodInput]:
    """Return the normalized central slices on square pixels, and the method input for isotropic output."""
    central = voxels[max(len(voxels) - _MAX_SLICE_COUNT, 0) // 2 :][:_MAX_SLICE_COUNT]
    extent_mm = np.multiply(central.shape[1:], method_input.in_plane_spacing_mm)
    pixel_mm = max(compute_inference_spacings(method_input.in_plane_spacing_mm))
    step = pixel_mm / method_input.slice_model.spacing
    planes = resize_planes(central, tuple(max(round(side_mm / pixel_mm), 1) for side_mm in extent_mm))
    positions = compute_centered_positions(len(central), max(round(len(central) / step), 2), step)
    isotropic_input = MethodInput(
        method_input.slice_model, positions, (pixel_mm, pixel_mm), progress=lambda _: method_input.progress(0)
    )
    return normalize_and_clip(planes, method_input.normalizer), isotropic_input
