"""Upsampling with a network: a generator that serves any ratio, or a published one with its fixed factor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import ThinSliceError
from ..models import devices
from ..models.cards import FixedFactorCard, GeneratorCard, NetworkCard
from ..models.checkpoint_loading import load_model_or_checkpoint
from ..models.model_file import Model, build_corrupt_model_error
from ..models.network_interface import compute_geometry_features
from ..models.requirements import require_torch
from ..models.runtime import Runtime
from ..progress import make_subprogress
from ..settings import UpsampleOptions
from .inference import fixed_factor, residual
from .inference.data_consistency import back_project
from .inference.inference_grid import compute_mean_inference_spacing
from .method import Method, MethodInput, MethodOutput


class NetworkMethod(Method):
    """MLP-SRGAN, on whichever device can run it."""

    supported_options = ("model", "device", "adapt")
    is_learned = True
    model: Model[NetworkCard]

    def __init__(self, options: UpsampleOptions) -> None:
        super().__init__(options)
        self.model = load_model_or_checkpoint(options.model)
        self.supports_uncertainty = isinstance(self.model.card, GeneratorCard)
        if options.adapt and not isinstance(self.model.card, GeneratorCard):
            raise ThinSliceError(f"A published network cannot adapt to a scan, and {self.model.name} is one.")

    def upsample(self, voxels: np.ndarray, method_input: MethodInput) -> MethodOutput:
        """Return the slices at `method_input.positions`, after test-time adaptation if `options.adapt` is set."""
        if not self.options.adapt:
            return self._run_model(self.model, voxels, method_input)
        with require_torch():
            from .adaptation import adapt_model

        def upsample_unadapted(low_resolution: np.ndarray, isotropic_input: MethodInput) -> np.ndarray:
            return self._run_model(self.model, low_resolution, isotropic_input).voxels

        adaptation_input = replace(method_input, progress=lambda fraction: method_input.progress(0.9 * fraction))
        model, notice = adapt_model(self.model, voxels, adaptation_input, upsample_unadapted, self.options.device)
        output = self._run_model(
            model, voxels, replace(method_input, progress=make_subprogress(method_input.progress, 9, 10))
        )
        return replace(output, notices=(notice,), adapted=model is not self.model)

    def _run_model(self, model: Model[NetworkCard], voxels: np.ndarray, method_input: MethodInput) -> MethodOutput:
        output, device = devices.run_on_device(
            self.options.device, model, lambda runtime: run_network(model, runtime, voxels, method_input)
        )
        return replace(output, device=device)


def run_network(
    model: Model[NetworkCard], runtime: Runtime, voxels: np.ndarray, method_input: MethodInput
) -> MethodOutput:
    """Upsample `voxels` with `model`, which is loaded in `runtime`, and apply data consistency if its card says so."""
    if isinstance(model.card, FixedFactorCard):
        return MethodOutput(fixed_factor.upsample_fixed_factor(voxels, method_input, model.card.tiles, runtime))
    assert isinstance(model.card, GeneratorCard)
    input_spec = model.card.sizes
    geometry = compute_geometry_features(
        method_input.slice_model, compute_mean_inference_spacing(method_input.in_plane_spacing_mm)
    )

    def predict_coefficients(planes: np.ndarray, *states: np.ndarray) -> Sequence[np.ndarray]:
        outputs = runtime.run(np.ascontiguousarray(planes), geometry[None], *states)
        output_shape = 1, input_spec.planes, planes.shape[2], input_spec.terms, planes.shape[3]
        if [output.shape for output in outputs] != [output_shape, *(state.shape for state in states)]:
            raise build_corrupt_model_error(model.path, "its graph does not fit its card")
        return outputs

    predictor = residual.ResidualPredictor(
        predict_coefficients, input_spec, runtime.thread_count, max(input_spec.multiples) == 1, runtime.stream_count
    )
    output = residual.upsample_with_residual(voxels, method_input, predictor)
    back_project(output.voxels, voxels, method_input, weight=input_spec.agreement)
    return output
