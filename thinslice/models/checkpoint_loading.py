"""Accepts a checkpoint of the MLP-SRGAN authors wherever a model is expected."""

import tempfile
from functools import cache
from pathlib import Path

from ..errors import ThinSliceError
from .cards import NetworkCard
from .model_file import MODEL_SUFFIX, Model, load_generator
from .requirements import get_installed_version, validate_torch_version


def is_checkpoint(name: str) -> bool:
    """Return whether `name` has the suffix of a torch checkpoint."""
    return Path(name).suffix.lower() in (".pth", ".pt")


def load_model_or_checkpoint(name: str) -> Model[NetworkCard]:
    """Return a network's model, converting a checkpoint on first use."""
    if is_checkpoint(name) and (path := Path(name).expanduser()).is_file():
        name = str(Path(_convert_checkpoint(path.resolve(), path.stat().st_mtime_ns).name, path.stem + MODEL_SUFFIX))
    return load_generator(name)


@cache
def _convert_checkpoint(path: Path, modified_ns: int) -> tempfile.TemporaryDirectory[str]:
    """Convert `path` into a temporary directory that lasts until exit. `modified_ns` is part of the cache key."""
    validate_torch_version(get_installed_version("torch"))
    try:
        from .networks.authors_checkpoint import import_checkpoint
    except ModuleNotFoundError as error:
        raise ThinSliceError(
            f"Reading {path.name} needs {error.name}. Install it, or import the checkpoint on another machine."
        ) from error
    directory = tempfile.TemporaryDirectory(prefix="thinslice-model-")
    import_checkpoint(path, Path(directory.name, path.stem + MODEL_SUFFIX))
    return directory
