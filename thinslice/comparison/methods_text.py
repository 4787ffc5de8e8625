"""Generates the methods paragraph of a paper from the provenance of a comparison."""

from .. import __version__, pipeline
from ..quality.reference import check_reference
from .citations import CITATIONS
from .comparison import Comparison

METHOD_DESCRIPTIONS = {
    "mlp-srgan": "a generator network derived from MLP-SRGAN",
    "dictionary": "a joint sparse dictionary",
    "bspline": "cubic B-spline interpolation",
    "bicubic": "Keys' bicubic interpolation",
    "linear": "linear interpolation",
}
_THICKNESS_SOURCE_PHRASES = {
    "given": "",
    "header": ", by the header",
    "sidecar": ", by the sidecar",
    "assumed": ", as assumed",
}


def _describe_method(result: pipeline.UpsampleResult, cited_methods: list[str]) -> str:
    provenance = result.volume.provenance
    assert provenance
    details = [f'model "{provenance.model}"'] * bool(provenance.model) + ["fine-tuned on the scan"] * provenance.adapted
    reference = f" [{cited_methods.index(provenance.method) + 1}]" if provenance.method in cited_methods else ""
    return (
        METHOD_DESCRIPTIONS.get(provenance.method, provenance.method)
        + reference
        + (f" ({', '.join(details)})" if details else "")
    )


def build_methods_text(comparison: Comparison) -> str:
    """Return the methods paragraph for `comparison`, followed by its references, one per line."""
    plan = comparison.acquired_plan or comparison.plan
    results = comparison.results
    slice_model = plan.slice_model
    grid = results[0].volume.grid
    used_methods = dict.fromkeys(result.volume.provenance.method for result in results if result.volume.provenance)
    cited_methods = [method for method in used_methods if method in CITATIONS]
    voxel_size, pixel_size = (
        " x ".join(f"{mm:.3g}" for mm in sizes) for sizes in (grid.spacing[::-1], plan.in_plane_spacing_mm[::-1])
    )
    profile = "was not assumed known" if slice_model.profile == "auto" else f"was taken to be {slice_model.profile}"
    action = "used to check methods, with" if comparison.acquired_plan else f"resampled to {voxel_size} mm voxels with"
    artifacts = [] if comparison.acquired_plan else [result.interleave_artifact for result in results]
    sentences = [
        f"A stack of {plan.source.shape[plan.axis]} {plan.plane} slices ({pixel_size} mm pixels,"
        f" {slice_model.spacing:.3g} mm apart, {slice_model.thickness:.3g} mm"
        f" thick{_THICKNESS_SOURCE_PHRASES[slice_model.thickness_source]}) was {action}"
        f" ThinSlice {__version__}{':' if comparison.acquired_plan else ', by'}"
        f" {'; '.join(_describe_method(result, cited_methods) for result in results)}.",
        f"The slice profile {profile}.",
        *dict.fromkeys(artifact.describe() for artifact in artifacts if artifact),
        *(
            f"Stack {number} was registered rigidly to the scan and fused, at a mean weight of"
            f" {stack.mean_weight_percent:.0f}%."
            for number, stack in enumerate(comparison.stacks, 2)
        ),
        *comparison.intensity_notices,
    ]
    if "gain" in comparison.rows[0]:
        sentences.append(comparison.description)
    else:
        sentences.append(
            "Sharpness, entropy and low-band wavelet energy were averaged over up to 16 planes across the slices, on"
            " one intensity scale."
        )
        sentences += ["PSNR and SSIM were taken against a reference volume."] * bool(comparison.reference)
        sentences += check_reference(comparison.reference)
    sentences.append("Values between the acquired slices are estimates.")
    return "\n".join(
        [" ".join(sentences), *(f"[{n}] {CITATIONS[method]}" for n, method in enumerate(cited_methods, 1))]
    )
