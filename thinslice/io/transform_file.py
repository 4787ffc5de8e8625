"""Writing of rigid transforms as ITK transform files, which 3D Slicer, ANTs and SimpleITK read."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import OptionHint, ThinSliceError
from ..volumes.rigid_transform import RigidTransform
from .atomic_write import require_writable, write_atomically

TRANSFORM_SUFFIX = ".tfm"


def require_transform_writable(path: Path, align: bool, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise ThinSliceError unless a run with the option `align` can write its transform to `path`."""
    if not align:
        raise ThinSliceError(
            f"There is no transform to save in {path}: the scan is not registered.",
            hint=OptionHint("To register it", "align"),
        )
    if path.suffix != TRANSFORM_SUFFIX:
        raise ThinSliceError(f"Cannot write a transform to {path}. End its name in {TRANSFORM_SUFFIX}.")
    require_writable(path, overwrite, inputs)


def write_transform(transform: RigidTransform, path: Path) -> None:
    """Write `transform`, which takes the scan to the reference, to `path` atomically.

    The file holds the inverse, in LPS and mm: ITK resamples by mapping the points of the reference into the scan.
    The text is formatted here because ITK cannot open every non-ASCII path on Windows.
    """
    rotation = transform.rotation.T
    parameters = [*rotation.ravel(), *(-rotation @ transform.translation)]
    lines = [
        "#Insight Transform File V1.0",
        "#Transform 0",
        "Transform: AffineTransform_double_3_3",
        "Parameters: " + " ".join(repr(float(parameter)) for parameter in parameters),
        "FixedParameters: 0 0 0",
    ]
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes("\n".join([*lines, ""]).encode())
