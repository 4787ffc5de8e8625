"""A recipe: everything that decides which network a training run makes."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import ThinSliceError
from ..io.subjects import infer_subjects
from ..settings import SUBJECT_PATTERN, require_choice
from .architectures import ARCHITECTURES, Architecture
from .network_interface import VIEW_COUNT
from .recipe_file import require_between


@dataclass(frozen=True)
class NetworkConfig:
    """The [network] table. `architectures` says which keys each `kind` uses."""

    kind: str = "compact"
    planes: int = 2
    neighbours: int = 2
    terms: int = 8
    channels: int = 64
    blocks: str = "pcpcpmcpcp"
    mixer_width: int = 96
    views: int = 1  # the size of the self-ensemble at inference
    depth: int = 0  # 0 is the kind's published depth
    factor: int = 4
    size: tuple[int, int] = (64, 256)  # slices and pixels of a low-resolution tile

    def __post_init__(self) -> None:
        require_choice("network kind", self.kind, list(ARCHITECTURES))
        require_between(
            self, planes=(1, 128), neighbours=(0, 8), terms=(2, 16), channels=(4, 1024), mixer_width=(4, 1024)
        )
        require_between(self, views=(1, VIEW_COUNT), depth=(0, 64), factor=(2, 8), size=(8, 1024))
        if not re.fullmatch(self.architecture.blocks_pattern, self.blocks):
            raise ThinSliceError(f"blocks must be {self.architecture.blocks_description}, not {self.blocks!r}.")
        if self.size[0] % 8 or self.size[1] % 8:
            raise ThinSliceError(f"size must hold multiples of 8, not {list(self.size)}.")

    def replace_kind(self, kind: str) -> "NetworkConfig":
        """Return the configuration for the architecture `kind`, with its default blocks unless these fit it."""
        require_choice("network kind", kind, list(ARCHITECTURES))
        architecture = ARCHITECTURES[kind]
        if re.fullmatch(architecture.blocks_pattern, self.blocks):
            return replace(self, kind=kind)
        planes = self.planes if architecture.batch_counts_blocks else NetworkConfig.planes
        return replace(self, kind=kind, blocks=architecture.default_blocks, planes=planes)

    def to_table(self) -> dict[str, Any]:
        """Return the keys that this architecture uses."""
        return {key: getattr(self, key) for key in ("kind", *self.architecture.keys)}

    @property
    def architecture(self) -> Architecture:
        """The descriptor of `kind`."""
        return ARCHITECTURES[self.kind]

    @property
    def any_ratio(self) -> bool:
        """Whether the network serves any upsampling ratio, or has a fixed factor."""
        return self.architecture.any_ratio


@dataclass(frozen=True)
class DataConfig:
    """The [data] table: which volumes are drawn, and the ranges of their augmentation."""

    ratios: tuple[float, float] = (1.4, 8.0)  # slice spacings, in mm
    pixel_mm: tuple[float, float] = (0.65, 1.25)
    noise: float = 0.07
    weights: dict[str, float] = field(default_factory=dict)
    folds: int = 0  # above 0, one of this many groups of subjects is held out for validation
    fold: int = 1
    subject: str = SUBJECT_PATTERN
    resized: float = 0.25  # the fraction of examples whose pixel size is drawn from `pixel_mm`, and is not about 1 mm
    lesion_contrast: tuple[float, float] = (1.2, 1.9)
    bright_fat: float = 0.0  # the fraction of FLAIR-like contrasts whose fat is brighter than grey matter

    def __post_init__(self) -> None:
        require_between(
            self, ratios=(1.1, 12), pixel_mm=(0.3, 3), noise=(0, 0.5), folds=(0, 100), fold=(1, max(self.folds, 1))
        )
        require_between(self, resized=(0, 1), lesion_contrast=(1.01, 4), bright_fat=(0, 1))
        if self.ratios[0] >= self.ratios[1] or self.pixel_mm[0] > self.pixel_mm[1]:
            raise ThinSliceError(
                "ratios and pixel_mm must each go from a smaller number to a larger one,"
                f" got ratios={list(self.ratios)} and pixel_mm={list(self.pixel_mm)}."
            )
        if self.folds == 1 or any(weight <= 0 for weight in self.weights.values()):
            raise ThinSliceError(
                "folds must be 0 or at least 2, and weights must be above zero,"
                f" got folds={self.folds} and weights of {list(self.weights.values())}."
            )
        infer_subjects([], self.subject)

    def get_supported_range(self) -> dict[str, list[float]]:
        """Return the scans that training on these data covers. Finer pixels are shrunk before a model sees them."""
        return {"spacing_mm": list(self.ratios), "pixel_mm": [0.35, self.pixel_mm[1]], "thickness_share": [0.45, 1.25]}


@dataclass(frozen=True)
class LossConfig:
    """The [loss] table: the weights of the paper's three losses. With none, the loss is each example's RMS error."""

    perceptual: float = 0.0
    content: float = 0.0
    adversarial: float = 0.0
    lesions: float = 0.0  # added to the RMS error: the weight of contrast lost from inserted lesions
    warm_up_steps: int = 0  # on the content loss or the RMS error alone
    features: str = "timm/vgg19.tv_in1k"  # a name on the model hub, or a file
    invented: float = 0.0  # added too: the weight of what is brighter or darker than anything true near it
    lesions_from: float = 0.0  # the fraction of the run after which those two apply; in fine-tuning, from the start

    def __post_init__(self) -> None:
        require_between(self, perceptual=(0, 1e4), content=(0, 1e4), adversarial=(0, 1e4), warm_up_steps=(0, 1e9))
        require_between(self, lesions=(0, 1e4), invented=(0, 1e4), lesions_from=(0, 1))


@dataclass(frozen=True)
class TrainingConfig:
    """The [training] table: the schedule, the optimiser and the starting point."""

    steps: int = 20_000
    epochs: int = 0  # above 0, it replaces steps; an epoch has as many examples as there are non-blank planes
    decay_from: float = 0.25  # the fraction of the run after which the learning rate falls linearly to zero
    batch_size: int = 32
    patch_size: tuple[int, int] = (12, 48)
    optimiser: str = "muon"
    learning_rate: float = 0.002
    weight_decay: float = 0.02
    mixed_precision: bool = True
    start_from: str = ""  # a model to fine-tune
    grow: bool = False  # keep the recipe's larger network, and let it start by computing what that model does
    seed: int = 0
    adam_share: float = 1.0  # of the learning rate, for the weights that Muon leaves to Adam
    teacher: str = ""  # a model whose output a generator learns from, beside the ground truth

    def __post_init__(self) -> None:
        require_choice("optimiser", self.optimiser, ("muon", "adam"))
        require_between(self, steps=(1, 1e9), epochs=(0, 1e6), decay_from=(0, 0.999), batch_size=(1, 4096))
        require_between(self, patch_size=(8, 512), learning_rate=(1e-9, 1), weight_decay=(0, 1), seed=(0, 2**32))
        require_between(self, adam_share=(1e-3, 10))


@dataclass(frozen=True)
class Recipe:
    """A recipe file. The field names of this class and of its tables are the stored keys."""

    description: str = ""
    licence: str = ""
    credit: str = ""
    network: NetworkConfig = NetworkConfig()
    data: DataConfig = field(default_factory=DataConfig)
    loss: LossConfig = LossConfig()
    training: TrainingConfig = TrainingConfig()

    def replace_network(self, network: NetworkConfig) -> "Recipe":
        """Return the recipe for another `network`, with `batch_size` in that architecture's unit."""
        batch_size = self.training.batch_size
        if network.any_ratio and self.network.any_ratio:
            width = self.training.patch_size[1]
            plane_count = batch_size * _count_example_planes(self.network, width)
            batch_size = math.ceil(plane_count / _count_example_planes(network, width))
        return replace(self, network=network, training=replace(self.training, batch_size=batch_size))

    @property
    def block_shape(self) -> tuple[int, int, int]:
        """The slices, rows and columns of a generator's simulated example."""
        slice_count, width = self.training.patch_size
        return slice_count, width, width

    @property
    def block_count(self) -> int:
        """The simulated examples in a generator's batch."""
        width = self.training.patch_size[1]
        return math.ceil(self.training.batch_size * _count_example_planes(self.network, width) / width)

    @property
    def is_fine_tuning(self) -> bool:
        """Whether a trained model is trained on, at its own size."""
        return bool(self.training.start_from) and not self.training.grow

    @property
    def teacher(self) -> str:
        """The model to distil from. Fine-tuning takes none, since it would pull away from the new data."""
        return self.training.teacher if self.network.any_ratio and not self.training.start_from else ""

    @property
    def uses_image_losses(self) -> bool:
        """Whether any of the paper's losses has a weight."""
        return bool(self.loss.perceptual or self.loss.content or self.loss.adversarial)

    def get_lesion_loss_start(self, step_count: int) -> int:
        """Return the first step with the lesion and invention losses. No run is too short to reach it."""
        warm_up_steps = self.loss.warm_up_steps if self.loss.warm_up_steps < step_count else 0
        return max(warm_up_steps, 0 if self.is_fine_tuning else math.floor(self.loss.lesions_from * step_count))


def _count_example_planes(network: NetworkConfig, width: int) -> int:
    return width if network.architecture.batch_counts_blocks else network.planes
