"""Resolution of paths that the console and the panel receive."""

from itertools import count
from os import PathLike
from pathlib import Path

from ..errors import ThinSliceError

StrPath = str | PathLike[str]


def resolve_path(path: StrPath, description: str, suffix: str = "") -> Path:
    """Return `path` as an absolute path that ends in `suffix`.

    An empty `path` would resolve to the working directory, so it raises an error that asks for `description`.
    """
    if not str(path).strip():
        raise ThinSliceError(f"Choose {description}.")
    absolute_path = Path(path).expanduser().absolute()
    return (
        absolute_path
        if absolute_path.name.lower().endswith(suffix)
        else absolute_path.with_name(absolute_path.name + suffix)
    )


def find_unused_path(directory: Path, stem: str, suffix: str = "") -> Path:
    """Return `directory/stem+suffix`, with -2, -3, ... appended to `stem` if that path exists."""
    names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
    return next(directory / name for name in names if not (directory / name).exists())
