"""What a run reports while it trains: log lines and TensorBoard curves."""

import logging
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .trainer import ImageTriple

_log = logging.getLogger(__name__)


class TrainingLogger:
    """Averages metrics between reports. Curves in `directory` past `first_step` are discarded."""

    def __init__(self, directory: Path, first_step: int, step_count: int) -> None:
        self._step_count = step_count
        self._recent_metrics: dict[str, list[Tensor]] = defaultdict(list)
        self._writer: Any = None
        if find_spec("tensorboard"):  # a GPU machine may have torch and little else
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(directory), purge_step=first_step + 1)
        else:
            _log.info("TensorBoard is not installed, so no curves are written.")

    def record_metrics(self, metrics: dict[str, Tensor]) -> None:
        """Keep one step's `metrics` for the next report."""
        for name, value in metrics.items():
            self._recent_metrics[name].append(value)

    def write_report(self, step: int, data_fraction: float, images: ImageTriple, is_validation: bool) -> None:
        """Log the means since the last report, and `data_fraction` of the time that went to making examples."""
        means = {name: float(torch.stack(values).mean()) for name, values in self._recent_metrics.items()}
        self._recent_metrics.clear()
        if is_validation:
            means["validation gain"] = float(images.compute_gain_db())
        text = ", ".join(
            f"{name} {mean:+.2f} dB" if "gain" in name else f"{name} {mean:.4g}" for name, mean in means.items()
        )
        _log.info(
            "Step %d of %d: %s; %.0f%% of the time spent waiting for data.",
            step,
            self._step_count,
            text,
            100 * data_fraction,
            extra={"progress_fraction": step / self._step_count},
        )
        if self._writer:
            for name, mean in means.items():
                self._writer.add_scalar(name, mean, step)
            self._writer.add_image("interpolated, result, truth", _build_montage(images), step, dataformats="HW")
            self._writer.flush()

    def close(self) -> None:
        """Flush and close the curves."""
        if self._writer:
            self._writer.close()


def _build_montage(images: ImageTriple) -> Tensor:
    """Return a row for each of four examples, in [0, 1]. A block is shown by its central through-plane image."""
    columns = []
    for batch in (images.interpolated, images.prediction, images.ground_truth):
        planes = batch[:4, 0] if batch.shape[1] <= 3 else batch[:4, :, batch.shape[2] // 2]
        columns.append(planes.flatten(0, 1))
    low, high = columns[-1].aminmax()
    return ((torch.cat(columns, 1) - low) / (high - low + 1e-6)).clamp(0, 1)
