"""Option classes. Each option is declared once, for all entry points.

The module has no heavy imports, so help texts and panels load without delay.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, Self

from .errors import ThinSliceError

# Each method's name, and its class in the package `methods`.
METHODS = {
    "mlp-srgan": "network.NetworkMethod",
    "dictionary": "dictionary.method.SparseCodingMethod",
    "bspline": "interpolation.InterpolationMethod",
    "bicubic": "interpolation.InterpolationMethod",
    "linear": "interpolation.InterpolationMethod",
}
PLANES = ("axial", "coronal", "sagittal")
AXES = ("auto", "i", "j", "k", *PLANES)
PROFILES = ("auto", "gaussian", "flat-top", "bicubic", "fourier")
SOLVERS = ("auto", "unrolled", "lasso")
DEVICES = ("auto", "cpu", "cuda")
DEFAULT_COMPARISON_METHODS = ("bspline", "dictionary", "mlp-srgan")
BATCH_FORMATS = ("nii.gz", "nii", "nrrd", "mha", "dicom")
ANALYSIS_LEVELS = ("participant", "group")  # of a BIDS App
QUALITY_PAGE_FILENAME = "index.html"  # in a batch's output directory
SUBJECT_PATTERN = "^(sub-[^_]+|.+(?=_)|.+)"  # a BIDS subject, else the name up to its last underscore
LESION_KEYWORD = "lesion"  # in the file name of a lesion mask
PROTOCOL_OPTION_NAMES = ("spacing", "factor", "thickness", "profile", "as_scan")
_NUMBER_PATTERN = r"[+-]?\d*\.?\d+(e[+-]?\d+)?"
_UNIVERSAL_VALUES = {"device": "cpu"}  # values that every method supports


class OptionSpec(NamedTuple):
    """An option's metadata besides its name, type and default."""

    help: str
    metavar: str | None = None
    choices: Sequence[str] | None = None
    method_specific: bool = False  # only a method that lists it can use it


def declare_option[Value](default: Value, help: str, metavar: str | None = None, **spec_fields: Any) -> Value:
    """Declare a field as an option."""
    return field(default=default, metadata={"option": OptionSpec(help, metavar, **spec_fields)})


def get_option_specs(options_class: Any) -> dict[str, OptionSpec]:
    """Return the specs, by name, of the options that an `Options` class or instance declares or inherits."""
    return {option_field.name: option_field.metadata["option"] for option_field in fields(options_class)}


def require_positive(name: str, value: object) -> None:
    """Raise ThinSliceError unless `value`, of the option `name`, is a finite number above zero."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ThinSliceError(f"The {name} must be a number above zero, not {value!r}.")


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raise ThinSliceError, listing `choices`, unless `value` is one of them."""
    if value not in choices:
        raise ThinSliceError(f"There is no {name} {value!r}. Choose one of: {', '.join(choices)}.")


@dataclass(frozen=True)
class Options:
    """Base class that validates each field against its declared type and choices. Lengths are in mm."""

    def __post_init__(self) -> None:
        for option_field in fields(self):
            value = getattr(self, option_field.name)
            if value is None and option_field.default is None:
                continue
            if choices := option_field.metadata["option"].choices:
                require_choice(option_field.name, value, choices)
            elif option_field.type == float | None:
                require_positive(option_field.name, value)
                self._set_field(option_field.name, float(value))
            elif option_field.type is bool and value not in (True, False):
                raise ThinSliceError(f"{option_field.name} must be True or False, not {value!r}.")
            elif option_field.type == Sequence[str]:
                self._set_field(
                    option_field.name, (str(value),) if isinstance(value, str | int) else tuple(map(str, value))
                )

    def _set_field(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def from_keywords(cls, *values: Any, **options: Any) -> Self:
        """Build from a caller's keywords, naming a misspelt one."""
        for name in options:
            require_choice("option", name, list(get_option_specs(cls)))
        return cls(*values, **options)

    @classmethod
    def from_attributes(cls, source: object, **changes: Any) -> Self:
        """Build from those attributes of any object that are options of this class."""
        return cls(**{name: getattr(source, name) for name in get_option_specs(cls) if hasattr(source, name)} | changes)


@dataclass(frozen=True, kw_only=True)
class AcquisitionOptions(Options):
    """The slice axis, thickness and profile of a scan. Unset values are read from the scan."""

    axis: str = declare_option("auto", "the slice axis; default: the one with the largest spacing", choices=AXES)
    thickness: float | None = declare_option(
        None, "of the acquired slices; default: from the header, else the spacing less the usual gap", "MM"
    )
    profile: str = declare_option(
        "auto", "the slices' shape; default: fourier for a 3-D scan, else unknown", choices=PROFILES
    )


@dataclass(frozen=True, kw_only=True)
class ReformatOptions(Options):
    """The plane and slab thickness of a multiplanar reformat of the result."""

    reformat: str | None = declare_option(None, "cut the result in this plane, tilted as the scan is", choices=PLANES)
    slab: float | None = declare_option(None, "average the result's slices into slabs this thick", "MM")


@dataclass(frozen=True, kw_only=True)
class CommonOptions(AcquisitionOptions):
    """The output spacing and the runtime options that upsampling and comparison share."""

    spacing: float | None = declare_option(None, "of the new slices; default: the in-plane spacing", "MM")
    factor: float | None = declare_option(None, "divide the slice spacing by this", "F")
    device: str = declare_option("auto", "default: a GPU if one can be used", choices=DEVICES, method_specific=True)
    solver: str = declare_option(
        "auto", "the dictionary's; default: the fast one", choices=SOLVERS, method_specific=True
    )
    adapt: bool = declare_option(False, "fine-tune the generator on the scan first; needs torch", method_specific=True)
    as_scan: bool = declare_option(False, "upsample the volume even if it looks like a label map, or is a result")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.spacing is not None and self.factor is not None:
            raise ThinSliceError(
                f"Give a spacing or a factor, not both: got spacing={self.spacing:g}, factor={self.factor:g}."
            )

    def list_method_specific_options(self) -> list[str]:
        """Return the options that were set and that not every method can use."""
        names = (name for name, spec in get_option_specs(self).items() if spec.method_specific)
        return [
            name
            for name in names
            if getattr(self, name) not in (getattr(type(self), name), _UNIVERSAL_VALUES.get(name))
        ]


@dataclass(frozen=True)
class UpsampleOptions(ReformatOptions, CommonOptions):
    """The options for upsampling one scan with one method."""

    method: str = declare_option("mlp-srgan", f"one of {', '.join(METHODS)}; default: mlp-srgan", "METHOD[:MODEL]")
    model: str = declare_option(
        "default", "a shipped model, such as best, or a file", "NAME_OR_FILE", method_specific=True
    )
    voxel: float | None = declare_option(None, "put the result on cubic voxels of this size", "MM")
    align: bool = declare_option(False, "register the scan rigidly to the volume whose grid it is to take")

    def __post_init__(self) -> None:
        super().__post_init__()
        method, _, model = str(self.method).partition(":")
        if model and str(self.model) not in ("default", model):
            raise ThinSliceError(f"Two models were named, {model} and {self.model}. Give one.")
        if self.voxel and (self.spacing or self.factor):
            raise ThinSliceError(
                f"A voxel size is also the spacing. Give no spacing or factor with voxel={self.voxel:g}."
            )
        require_choice("method", method.lower(), list(METHODS))
        self._set_field("method", method.lower())
        self._set_field("model", model or str(self.model))  # callers pass paths too


@dataclass(frozen=True, kw_only=True)
class ScanFilterOptions(Options):
    """The filters that select scans of a cohort by their BIDS names."""

    participant_label: Sequence[str] = declare_option((), "only these subjects of a BIDS data set", "LABEL")
    session_label: Sequence[str] = declare_option((), "only these sessions", "LABEL")
    suffix: Sequence[str] = declare_option((), "only the scans with these BIDS suffixes, such as FLAIR", "SUFFIX")


@dataclass(frozen=True, kw_only=True)
class BatchOptions(ScanFilterOptions, UpsampleOptions):
    """The options for upsampling every scan in a directory."""

    format: str = declare_option("nii.gz", "of the results; default: nii.gz", choices=BATCH_FORMATS)
    int16: bool = declare_option(False, "store 16-bit whole numbers, which take far less room")
    fuse: bool = declare_option(False, "fuse the stacks of one visit and contrast")
    like: str = declare_option(
        "", "put each result on the grid of its visit's volume with this in its name, such as T1w", "WORD"
    )
    labels: str = declare_option("", "carry along each visit's label map with this in its name, such as lesion", "WORD")
    uncertainty: bool = declare_option(False, "also write where the method is unsure")
    scheduler: str = declare_option("", "run on this Dask cluster", "ADDRESS")
    overwrite: bool = declare_option(
        False, "also replace results of other scans, settings or releases, edited results, and other files"
    )
    mask: str = declare_option("", "use only the voxels inside each visit's mask with this in its name", "WORD")
    thickness_table: str = declare_option("", "a TSV with a thickness for each site, participant or scan", "FILE")
    align_sessions: bool = declare_option(False, "register each subject's later sessions to the first, on its grid")
    save_transform: bool = declare_option(False, "also write each registration's transform as an ITK .tfm file")
    level: str | None = declare_option(
        None, "participant writes only the results, group only the reports; default: both", choices=ANALYSIS_LEVELS
    )
    nprocs: int | None = declare_option(
        None, "the threads to use; default: OMP_NUM_THREADS, else the job scheduler's allotment, else all cores", "N"
    )
    dry_run: bool = declare_option(False, "list what would be done, and write nothing")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_field("thickness_table", str(self.thickness_table or ""))  # callers pass paths too
        if self.nprocs is not None and not (isinstance(self.nprocs, Integral) and self.nprocs >= 1):
            raise ThinSliceError(f"nprocs must be an integer of 1 or more, not {self.nprocs!r}.")


@dataclass(frozen=True)
class EnlargeOptions(Options):
    """The options for in-plane enlargement with a dictionary."""

    factor: float | None = declare_option(None, "2 or 4; default: the dictionary's, else 2", "F")
    _: KW_ONLY
    model: str = declare_option("default", "default: the shipped dictionary for that factor", "NAME_OR_FILE")
    axis: str = declare_option("auto", "the slice axis, which is kept", choices=AXES)
    solver: str = declare_option("auto", "default: the fast one", choices=SOLVERS)
    as_scan: bool = declare_option(False, "enlarge the volume even if it looks like a label map")


@dataclass(frozen=True, kw_only=True)
class MetricOptions(AcquisitionOptions):
    """The variants of the image-quality metrics to compute."""

    wavelet: str = declare_option("db1", "db1 (the default) to db38", "NAME")
    released: bool = declare_option(False, "the variants in the MLP-SRGAN authors' released code")


@dataclass(frozen=True, kw_only=True)
class MultiStackOptions(Options):
    """The planes, motion and noise of a simulated multi-stack session."""

    planes: Sequence[str] = declare_option((), "cut a stack in each of these planes; the first is the scan", "PLANE")
    motion: float = declare_option(0.0, "between the stacks: up to this many mm and degrees on each axis", "SIZE")
    noise: float = declare_option(
        0.0, "added to the slices, as a share of the tissue's intensity, such as 0.03", "SHARE"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_field("planes", tuple(plane.lower() for plane in self.planes))
        for plane in self.planes:
            require_choice("plane", plane, PLANES)
        if self.planes and (axis := getattr(self, "axis", "auto")) != "auto":
            raise ThinSliceError(f"Give an axis or planes, not both: got axis={axis!r}, planes={list(self.planes)}.")
        if not 0 <= self.motion <= 30:
            raise ThinSliceError(f"The motion must be between 0 and 30, got {self.motion}.")
        if self.motion and len(self.planes) < 2:
            raise ThinSliceError(f"motion={self.motion} needs two planes or more, got planes={list(self.planes)}.")


@dataclass(frozen=True, kw_only=True)
class SimulationOptions(MultiStackOptions):
    """The options for simulating thick slices from a high-resolution volume."""

    thickness: float | None = declare_option(None, "default: the spacing, or 4 if neither is given", "MM")
    spacing: float | None = declare_option(None, "from centre to centre", "MM")
    gap: float = declare_option(0.0, "between the slices; default: 0", "MM")
    axis: str = declare_option("auto", "default: axial", choices=AXES)
    profile: str = declare_option("auto", "default: a typical scanner's", choices=PROFILES)


@dataclass(frozen=True)
class ComparisonOptions(CommonOptions):
    """The options for running several methods on one scan."""

    methods: Sequence[str] = declare_option(
        DEFAULT_COMPARISON_METHODS, "default: " + " ".join(DEFAULT_COMPARISON_METHODS), "METHOD[:MODEL]"
    )


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(ScanFilterOptions, MultiStackOptions, ComparisonOptions):
    """The options for scoring methods on a cohort."""

    protocols: Sequence[str] = declare_option(("4:bicubic",), "default: 4:bicubic, the paper's", "MM[+GAP][:PROFILE]")
    fold_models: Sequence[str] = declare_option((), "the models of a cross-validation", "MODEL")
    subject: str = declare_option(SUBJECT_PATTERN, "finds the subject in a file's name or path", "REGEX")
    self_check: bool = declare_option(False, "only check the methods on every thick scan, whatever its spacing")
    lesions: bool = declare_option(False, "add the lesion test, and lesion volumes for fine volumes that have a mask")
    labels: str = declare_option(
        LESION_KEYWORD, f"a lesion mask has this in its name; default: {LESION_KEYWORD}", "WORD"
    )
    save_volumes: bool = declare_option(False, "also write each method's results, as input for your own segmenter")
    segmentations: str = declare_option(
        "", "run no method, and score the masks made from the saved volumes", "DIRECTORY"
    )
    overwrite: bool = declare_option(False, "replace existing tables, plots and saved volumes")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_field("segmentations", str(self.segmentations or ""))
        for name in PROTOCOL_OPTION_NAMES:
            if getattr(self, name) != getattr(CommonOptions, name):
                raise ThinSliceError(f"The option {name} does not apply to an evaluation. Give protocols instead.")
        for name in ("lesions", "save_volumes", "segmentations", "planes", "noise"):
            if self.self_check and getattr(self, name):
                raise ThinSliceError(f"self_check scores thick scans, and {name} needs fine volumes. Give one of them.")
        if self.self_check and self.adapt:
            raise ThinSliceError("self_check cannot adapt, which would train on the ground truth. Omit adapt.")
        if self.save_volumes and self.segmentations:
            raise ThinSliceError("Give save_volumes first, and segmentations in its place once the masks are made.")
        if not self.labels.strip():
            raise ThinSliceError(f"labels must be a word of the lesion masks' file names, got {self.labels!r}.")
        if self.labels != LESION_KEYWORD and not (self.lesions or self.segmentations):
            raise ThinSliceError(f"labels={self.labels!r} names lesion masks. Give lesions too, or omit labels.")

    @property
    def segmentation_directory(self) -> Path | None:
        """`segmentations` as a path, or None."""
        return Path(self.segmentations).expanduser() if self.segmentations else None

    def to_comparison_options(self) -> ComparisonOptions:
        """Return the comparison options for the first stack of each simulated session."""
        return ComparisonOptions.from_attributes(self, axis=self.planes[0] if self.planes else self.axis)


@dataclass(frozen=True, kw_only=True)
class FigureOptions(Options):
    """The options for a comparison's images: its publication figure, and the volumes in its report."""

    figure: str = declare_option("", "also draw the methods in a row, in this .png or .pdf file", "FILE")
    point: Sequence[str] = declare_option(
        (), "its inset's centre as R A S in mm; default: where the methods differ most", "MM"
    )
    plane: str | None = declare_option(None, "the figure's; default: one across the slices", choices=PLANES)
    keep_face: bool = declare_option(False, "keep the face in the report; also for a scan that is not of a head")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_field("figure", str(self.figure or ""))
        if (self.point or self.plane) and not self.figure:
            raise ThinSliceError("A point or a plane is for the figure. Name a file for that too.")
        if self.figure and not self.figure.lower().endswith((".png", ".pdf")):
            raise ThinSliceError(f"Cannot draw {self.figure}. End the figure's name in .png or .pdf.")
        if self.point and not (
            len(self.point) == 3 and all(re.fullmatch(_NUMBER_PATTERN, text) for text in self.point)
        ):
            raise ThinSliceError(f"Cannot read the point {' '.join(self.point)}. Give three numbers: R, A and S in mm.")
