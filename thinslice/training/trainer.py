"""One training step: a network with its losses and optimisers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn

from ..models.networks.factory import Network
from ..models.networks.fixed_factor import FixedFactorNetwork
from ..models.networks.mlp_srgan import Discriminator, normalize_for_vgg
from ..models.networks.training_utils import compute_mean_gain_db, compute_rms, create_autocast, move_for_training
from ..models.recipe import Recipe
from ..simulator.acquisition import ExampleBatch
from .cuda_graph import GraphedStep
from .distillation import Teacher
from .fidelity_losses import (
    compute_dimming_loss,
    compute_distillation_loss,
    compute_invention_loss,
    compute_local_bounds,
)
from .image_losses import compute_relativistic_loss, load_vgg_features
from .muon import Muon

_WHITE_INTENSITY = 2.5  # the normalized intensity that the perceptual network sees as 1
_VGG_DEVIATION = 0.226
_MUON_RAMP_STEPS = 100
_MUON_MAX_GRADIENT_NORM = 0.2
_MAX_TEACHER_WEIGHT = 0.85


class ImageTriple(NamedTuple):
    """Each is (example, sample, row, column), or for a fixed-factor network (example, colour, row, column)."""

    prediction: Tensor
    ground_truth: Tensor
    interpolated: Tensor

    def compute_gain_db(self) -> Tensor:
        """Return the mean dB by which the prediction beats interpolation."""
        return compute_mean_gain_db(self.prediction.detach() - self.ground_truth, self.interpolated - self.ground_truth)


class Trainer:
    """Trains `network` by `recipe`. With `compiled` it uses torch.compile, and on one GPU a CUDA graph."""

    def __init__(self, network: Network, recipe: Recipe, device: torch.device, compiled: bool = False) -> None:
        self.recipe = recipe
        self.device = device
        self.network = move_for_training(network, device)
        loss = recipe.loss
        self._features = move_for_training(load_vgg_features(loss.features), device) if loss.perceptual else None
        self._discriminator = move_for_training(Discriminator(), device) if loss.adversarial else None
        self._teacher = Teacher(recipe.teacher, recipe.network.terms, device) if recipe.teacher else None
        self._optimisers = self._create_optimisers()
        self._discriminator_optimisers = (
            [torch.optim.Adam(self._discriminator.parameters())] if self._discriminator is not None else []
        )
        # Checkpoints store their states in this order.
        self.stateful_parts: list[Any] = [self.network, *self._optimisers]
        if self._discriminator:
            self.stateful_parts += [self._discriminator, *self._discriminator_optimisers]

        self._compile: Callable[[Any], Any] = torch.compile if compiled else lambda function: function
        self._fidelity_step: Callable[..., dict[str, Tensor]] = self._run_fidelity_step
        self._is_graphed = compiled and device.type == "cuda" and not distributed.is_initialized()
        if self._is_graphed:
            self._fidelity_step = GraphedStep(self._run_fidelity_step)

    def _create_optimisers(self) -> list[torch.optim.Optimizer]:
        training = self.recipe.training
        parameters = dict(self.network.named_parameters())
        if training.optimiser == "adam":
            return [torch.optim.AdamW(parameters.values(), weight_decay=training.weight_decay, fused=True)]
        matrix_names = [n for n, p in parameters.items() if p.ndim > 1 and not n.startswith(("condition", "head"))]
        matrices = [parameters.pop(name) for name in matrix_names]
        return [
            Muon(matrices, training.learning_rate, training.weight_decay),
            torch.optim.AdamW(parameters.values(), betas=(0.9, 0.99), weight_decay=0, fused=True),
        ]

    def _create_autocast(self) -> torch.autocast:
        return create_autocast(self.device, self.recipe.training.mixed_precision)

    def predict_images(self, batch: Sequence[Tensor]) -> ImageTriple:
        """Run the network on a batch of the BatchLoader."""
        if isinstance(self.network, FixedFactorNetwork):
            tiles, ground_truth = batch
            with self._create_autocast():
                prediction = self.network.forward_colour(tiles)
            interpolated = nn.functional.interpolate(tiles, ground_truth.shape[2:], mode="bicubic")
            return ImageTriple(prediction.float(), normalize_for_vgg(ground_truth), normalize_for_vgg(interpolated))
        examples = ExampleBatch(*batch)
        forward = self._compile(self.network.forward_block) if self.network.training else self.network.forward_block
        with self._create_autocast():
            coefficients = forward(examples.low_resolution, examples.geometry)
        return ImageTriple(examples.compute_prediction(coefficients), examples.ground_truth, examples.interpolated)

    @torch.no_grad()
    def evaluate_batches(self, batches: Sequence[Sequence[Tensor]]) -> ImageTriple:
        """Run the network in evaluation mode, and concatenate the batches."""
        self.network.eval()
        images = ImageTriple(*map(torch.cat, zip(*map(self.predict_images, batches), strict=True)))
        self.network.train()
        return images

    def run_step(self, batch: Sequence[Tensor], step: int, step_count: int) -> dict[str, Tensor]:
        """Update the weights. Return the losses, and the gain over interpolation."""
        training = self.recipe.training
        ramp = (step + 1) / min(_MUON_RAMP_STEPS, 1 + step_count / 4) if training.optimiser == "muon" else 1
        decay = min(1, (1 - step / step_count) / (1 - training.decay_from))
        learning_rate = training.learning_rate * min(ramp, decay)
        if self.recipe.uses_image_losses:
            return self._run_image_step(batch, learning_rate, is_warm_up=step < self.recipe.loss.warm_up_steps)
        lesion_switch = float(step >= self.recipe.get_lesion_loss_start(step_count))
        # The teacher hands over to the ground truth as the learning rate falls.
        schedule = (learning_rate, lesion_switch, _MAX_TEACHER_WEIGHT * decay)
        return self._fidelity_step(*(torch.full((), value, device=self.device) for value in schedule), *batch)

    def _run_fidelity_step(
        self, learning_rate: Tensor, lesion_switch: Tensor, teacher_weight: Tensor, *batch: Tensor
    ) -> dict[str, Tensor]:
        images = self.predict_images(batch)
        if isinstance(self.network, FixedFactorNetwork):
            loss = compute_rms(images.prediction - images.ground_truth).mean()
            metrics = {"gain": images.compute_gain_db()}
        else:
            examples = ExampleBatch(*batch)
            bounds = self._compile(compute_local_bounds)(examples.ground_truth)
            metrics = self._compile(_compute_fidelity_metrics)(images, examples.lesion_weights, *bounds)
            loss = metrics["rms"]
            if self._teacher:
                with self._create_autocast():
                    coefficients = self._teacher.predict_coefficients(examples.low_resolution, examples.geometry)
                target = images.ground_truth.lerp(examples.compute_prediction(coefficients), teacher_weight)
                loss = compute_distillation_loss(images.prediction, images.ground_truth, target)
            penalty = self.recipe.loss.lesions * metrics["dimming"] + self.recipe.loss.invented * metrics["invented"]
            loss = loss + lesion_switch * penalty
        self._step_optimisers(loss, self.network, self._optimisers, learning_rate)
        return {"loss": loss.detach()} | {name: value.detach() for name, value in metrics.items()}

    def _run_image_step(self, batch: Sequence[Tensor], learning_rate: float, is_warm_up: bool) -> dict[str, Tensor]:
        """Take a step on the paper's losses, or in the warm-up on the content loss alone."""
        images = self.predict_images(batch)
        scale = 1 if isinstance(self.network, FixedFactorNetwork) else 1 / (_WHITE_INTENSITY * _VGG_DEVIATION)
        losses = {"content": scale * (images.prediction - images.ground_truth).abs().mean()}
        prediction = self._extract_colour_images(images.prediction)
        ground_truth = self._extract_colour_images(images.ground_truth)
        with self._create_autocast():
            if self._features and not is_warm_up:
                difference = self._features(prediction).float() - self._features(ground_truth).float()
                losses["perceptual"] = difference.abs().mean()
            if self._discriminator and not is_warm_up:
                with torch.no_grad():
                    real_logits = self._discriminator(ground_truth).float()
                losses["adversarial"] = compute_relativistic_loss(self._discriminator(prediction).float(), real_logits)
        weighted_losses = [getattr(self.recipe.loss, name) * loss for name, loss in losses.items()]
        losses["loss"] = losses["content"] if is_warm_up else torch.stack(weighted_losses).sum()
        self._step_optimisers(losses["loss"], self.network, self._optimisers, learning_rate)
        if self._discriminator and not is_warm_up:
            with self._create_autocast():
                real_logits = self._discriminator(ground_truth).float()
                fake_logits = self._discriminator(prediction.detach()).float()
            loss = losses["discriminator"] = compute_relativistic_loss(real_logits, fake_logits)
            self._step_optimisers(loss, self._discriminator, self._discriminator_optimisers, learning_rate)
        return {name: loss.detach() for name, loss in losses.items()} | {"gain": images.compute_gain_db()}

    def _extract_colour_images(self, voxels: Tensor) -> Tensor:
        """Return the through-plane images that the perceptual network and the discriminator see."""
        if isinstance(self.network, FixedFactorNetwork):
            return voxels
        indices = [voxels.shape[2] * third // 3 for third in (1, 2)]  # clear of the block's faces
        samples = voxels[:, ::2]  # about as far apart as the pixels
        images = torch.cat([samples[:, :, indices].movedim(2, 1), samples[:, :, :, indices].movedim(3, 1)])
        return normalize_for_vgg(images.flatten(0, 1)[:, None] / _WHITE_INTENSITY)

    def _step_optimisers(
        self, loss: Tensor, module: nn.Module, optimisers: Sequence[Any], learning_rate: float | Tensor
    ) -> None:
        training = self.recipe.training
        parameters = list(module.parameters())
        loss.backward(inputs=parameters)
        if distributed.is_initialized():
            _average_gradients(parameters)
        if training.optimiser == "muon":
            nn.utils.clip_grad_norm_(parameters, _MUON_MAX_GRADIENT_NORM)
        for optimiser, factor in zip(optimisers, (1, training.adam_share), strict=False):
            optimiser.param_groups[0].update(lr=learning_rate * factor, capturable=self._is_graphed)
            optimiser.step()
            optimiser.zero_grad()


def _compute_fidelity_metrics(
    images: ImageTriple, lesion_weights: Tensor, minimum: Tensor, maximum: Tensor
) -> dict[str, Tensor]:
    error = images.ground_truth - images.prediction
    return {
        "rms": compute_rms(error).mean(),
        "dimming": compute_dimming_loss(error, lesion_weights),
        "invented": compute_invention_loss(images.prediction, minimum, maximum),
        "gain": images.compute_gain_db(),
    }


def _average_gradients(parameters: list[nn.Parameter]) -> None:
    """DistributedDataParallel expects one forward pass a step, which a GAN's alternating steps violate."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    for pending in [distributed.all_reduce(gradient, async_op=True) for gradient in gradients]:
        pending.wait()
    for gradient in gradients:
        gradient /= distributed.get_world_size()
