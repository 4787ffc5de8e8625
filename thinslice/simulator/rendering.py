"""Renders augmented blocks of anatomy on the training device, and scans them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .acquisition import ExampleBatch, acquire_slices, apply_through_plane, build_batch, unpack_parameters
from .contrast import SCALP_ENTRIES_PER_MM
from .lesions import ATLAS_SIZE, ATLAS_VOXELS_PER_MM, build_lesion_atlases, compute_lesion_gate
from .packing import PackedVolume
from .protocols import AcquisitionParameters
from .sampling import MASK_AFTER_SCAN, MASK_BEFORE_SCAN, NO_MASK, AnatomyParameters, PackedParameters
from .sources import SourceVolumes, VolumeStore, build_blur_matrices


class _SampledMaps(NamedTuple):
    """The sources on each example's grid, as (example, sample, row, column)."""

    image: Tensor
    homogeneity: Tensor
    distance_mm: Tensor
    lesion_contrast: Tensor
    lesion_weights: Tensor
    texture: Tensor
    wave: Tensor  # a smooth field of about unit amplitude
    bias_field: Tensor


class Simulator:
    """Holds `volumes` on `device`, and turns the output of a ParameterSampler into examples."""

    def __init__(
        self,
        volumes: Sequence[PackedVolume],
        lesion_contrast: tuple[float, float],
        device: torch.device,
        compiled: bool = False,
    ) -> None:
        self._device = device
        self._sources = SourceVolumes(volumes, device)
        atlases = build_lesion_atlases(lesion_contrast)
        self._lesion_contrasts = VolumeStore.from_array(atlases.contrast, device)
        self._lesion_weights = VolumeStore.from_array(atlases.loss_weight, device)
        self._texture = VolumeStore.from_array(atlases.texture, device)
        self._sampler = torch.compile(Simulator._sample_maps) if compiled else Simulator._sample_maps
        self._renderer = torch.compile(_render_batch) if compiled else _render_batch

    @torch.no_grad()
    def simulate_batch(self, parameters: PackedParameters) -> ExampleBatch:
        """Render one batch. The result depends on `parameters` alone."""
        fields = unpack_parameters(parameters, self._device)
        anatomy = AnatomyParameters(*fields[: len(AnatomyParameters._fields)])
        acquisition = AcquisitionParameters(*fields[len(anatomy) :])
        shape = acquisition.forward_matrix.shape[2], *acquisition.noise.shape[2:]
        return self._renderer(self._sampler(self, anatomy, shape), anatomy, acquisition)

    def _sample_maps(self, parameters: AnatomyParameters[Tensor], shape: tuple[int, ...]) -> _SampledMaps:
        """Sample the sources on each example's rotated and warped grid of `shape`."""
        axes = [torch.arange(size, device=self._device) - (size - 1) / 2 for size in shape]
        indices = [axes[0][:, None, None], axes[1][:, None], axes[2]]
        positions_mm = _transform_points(indices, parameters.axis_vectors_mm, [0, 0, 0])
        phases = _transform_points(positions_mm, parameters.warp_frequency, _split_vectors(parameters.warp_phase))
        waves = [phase.sin() for phase in phases]
        positions_mm = _transform_points(waves, parameters.warp_amplitude_mm, positions_mm)

        volume_index = parameters.volume_index
        spacings_mm = _split_vectors(self._sources.spacings_mm[volume_index.long()])
        centre = _split_vectors(parameters.centre)
        coordinates = [positions_mm[axis] / spacings_mm[axis] + centre[axis] for axis in range(3)]
        period = 2 * ATLAS_SIZE
        atlas_coordinates = [
            ((ATLAS_VOXELS_PER_MM * position + period * offset) % period - ATLAS_SIZE).abs()
            for position, offset in zip(positions_mm, _split_vectors(parameters.atlas_offset), strict=True)
        ]
        slopes = _split_vectors(parameters.bias_field)
        log_gains = [2 * indices[axis] / shape[axis] * slopes[axis] for axis in range(3)]
        return _SampledMaps(
            image=self._sources.sample_image(volume_index, coordinates),
            homogeneity=self._sources.sample_homogeneity(volume_index, coordinates),
            distance_mm=self._sources.sample_distance_mm(volume_index, coordinates),
            lesion_contrast=self._lesion_contrasts.sample_trilinear(parameters.atlas_index, atlas_coordinates),
            lesion_weights=self._lesion_weights.sample_trilinear(parameters.atlas_index, atlas_coordinates),
            texture=self._texture.sample_trilinear(torch.zeros_like(volume_index), atlas_coordinates),
            wave=waves[0] * waves[1] + 0.5 * waves[2],
            bias_field=(log_gains[0] + log_gains[1] + log_gains[2]).exp(),
        )


def _render_batch(
    maps: _SampledMaps, parameters: AnatomyParameters[Tensor], acquisition: AcquisitionParameters[Tensor]
) -> ExampleBatch:
    # Outside a stripped brain, oversampling leaves only ringing.
    support = (_broadcast_scalars(parameters.is_skull_stripped) == 0) | (maps.distance_mm < 1.2)
    anatomy = _apply_lookup_table(255 * (maps.image * support).clamp(0, 1).sqrt(), parameters.contrast_table)
    lesion_gate = compute_lesion_gate(anatomy) * _broadcast_scalars(parameters.has_lesions)
    lesion_gate = lesion_gate * maps.homogeneity ** _broadcast_scalars(parameters.homogeneity_power)
    anatomy = anatomy * (1 + lesion_gate * maps.lesion_contrast) + _render_scalp(maps, parameters.scalp_table)
    anatomy = _blur_examples(anatomy * maps.bias_field, parameters.blur_sigma)

    mask_mode = _broadcast_scalars(parameters.mask_mode)
    mask = ((mask_mode == NO_MASK) | (maps.distance_mm < _broadcast_scalars(parameters.mask_margin_mm))).float()
    masked_anatomy = anatomy * mask
    slices = acquire_slices(torch.where(mask_mode == MASK_BEFORE_SCAN, masked_anatomy, anatomy), acquisition)
    slice_mask = apply_through_plane(acquisition.forward_matrix, mask) > 0.5
    slices = torch.where(mask_mode == MASK_AFTER_SCAN, slices * slice_mask, slices)
    return build_batch(slices, masked_anatomy, maps.lesion_weights * lesion_gate * mask, acquisition)


def _render_scalp(maps: _SampledMaps, table: Tensor) -> Tensor:
    """Return a synthetic skull and scalp around a skull-stripped source."""
    distance_mm = maps.distance_mm * (1 + 0.15 * maps.wave) + 0.25 * maps.texture
    outside = (maps.distance_mm / 1.5).clamp(0, 1) * (maps.distance_mm < 21)
    layers = _apply_lookup_table((distance_mm * SCALP_ENTRIES_PER_MM).clamp(0, 255), table)
    return layers * (0.18 * maps.texture).exp() * outside


def _apply_lookup_table(values: Tensor, tables: Tensor) -> Tensor:
    """Interpolate each example's row of `tables` at `values` in [0, 255]."""
    lower_index = values.floor().clamp(max=254)
    lower = tables.gather(1, lower_index.long().flatten(1)).view_as(values)
    upper = tables.gather(1, lower_index.long().flatten(1) + 1).view_as(values)
    return lower.lerp(upper, values - lower_index)


def _blur_examples(voxels: Tensor, sigmas: Tensor) -> Tensor:
    """Blur with a Gaussian whose width in samples is given for each example and axis."""
    slices, rows, columns = (build_blur_matrices(voxels.shape[axis + 1], sigmas[:, axis]) for axis in range(3))
    voxels = (voxels.flatten(1, 2) @ columns.mT).view_as(voxels)
    return apply_through_plane(slices, rows[:, None] @ voxels)


def _transform_points(points: Sequence[Tensor], matrices: Tensor, offsets: Sequence[Tensor | int]) -> list[Tensor]:
    """Return `points @ matrices + offsets`, with a tensor for each coordinate, which compiles to one kernel."""
    transformed = []
    for axis, offset in enumerate(offsets):
        weights = _split_vectors(matrices[:, :, axis])
        transformed.append(points[0] * weights[0] + points[1] * weights[1] + points[2] * weights[2] + offset)
    return transformed


def _broadcast_scalars(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _split_vectors(vectors: Tensor) -> list[Tensor]:
    return [_broadcast_scalars(component) for component in vectors.unbind(1)]
