"""The title, description and number format of each table column."""

from typing import NamedTuple


class Column(NamedTuple):
    """How a metric is displayed. `description` is written for clinicians."""

    title: str
    description: str
    format_spec: str = ".4g"
    better: str = ""  # or empty if neither is better


_NO_REFERENCE_CAVEAT = " It cannot tell recovered detail from invented detail or noise."
COLUMNS = {
    "sharpness": Column(
        "Sharpness", "Mean edge strength across the slices. Higher looks sharper." + _NO_REFERENCE_CAVEAT
    ),
    "entropy": Column(
        "Entropy", "How varied the intensities are. Noise and blur both raise it." + _NO_REFERENCE_CAVEAT
    ),
    "wavelet_low": Column(
        "Wavelet low",
        "Energy in the coarse part of the image. The paper reads higher as more blur, but brightness raises it too."
        + _NO_REFERENCE_CAVEAT,
    ),
    "slice_error": Column(
        "Slice error (%)",
        "Slice agreement: the result is cut into thick slices again and compared with the scan. Lower agrees better;"
        " a noisy scan cannot and should not reach zero.",
        ".2f",
        "lower",
    ),
    "psnr": Column("PSNR (dB)", "How close the voxels are to the reference. Higher is closer.", ".2f", "higher"),
    "ssim": Column("SSIM", "How alike the local structure is to the reference's. 1 is identical.", ".4f", "higher"),
    "gain": Column("Gain (dB)", "PSNR over that of plain interpolation.", "+.2f", "higher"),
    "inner": Column(
        "Inner (dB)", "The gain inside the tissue, where the edge of a mask earns nothing.", "+.2f", "higher"
    ),
    "contrast": Column("Contrast", "A lesion's intensity over that of the tissue around it."),
    "diameter": Column("Diameter (mm)", "That of a ball as large as the lesion."),
    "kept": Column("Kept", "The mean share of their contrast that the lesions keep.", ".2f"),
    "overshoot": Column("Overshoot", "The mean share by which the lesions' contrast is exaggerated.", ".3f"),
    "overshot": Column("Overshot", "Lesions given over a fifth more contrast than they have."),
    "erased": Column("Erased", "Lesions left with under a fifth of their contrast."),
    "invented": Column("Invented", "Bright spots where the truth has none."),
    "reference_ml": Column("Reference (mL)", "The lesion volume that a perfect method would give.", ".3f"),
    "volume_ml": Column("Volume (mL)", "The lesion volume segmented from the method's result.", ".3f"),
    "error_ml": Column("Error (mL)", "The segmented volume less the reference's.", "+.3f"),
    "error_percent": Column("Error (%)", "The same, relative to the reference's volume.", "+.1f"),
    "absolute_percent": Column("Absolute (%)", "The relative error without its sign.", ".1f"),
    "dice": Column("Dice", "The overlap of the segmentation with the reference. 1 is identical.", ".2f", "higher"),
    "mask_dice": Column("Mask Dice", "The overlap of the segmentation with the given mask.", ".2f", "higher"),
    "found": Column("Found", "Lesions of which at least one voxel is segmented."),
    "spurious": Column("Spurious", "Segmented components that touch neither the reference nor the mask."),
    "spacing": Column("Spacing (mm)", "From centre to centre of the acquired slices.", ".3g"),
    "thickness": Column("Thickness (mm)", "Of the acquired slices.", ".3g"),
    "thickness_source": Column("From", "Where the thickness came from."),
    "pixel": Column("Pixel (mm)", "The mean in-plane spacing.", ".3g"),
    "interleaving_gain": Column("Odd-even (%)", "The largest corrected difference in gain between passes.", ".1f"),
    "interleaving_shift": Column("Odd-even (mm)", "The same for their position.", ".2f"),
    "moved": Column("Moved (mm)", "How far that stack was moved to fit the scan, which is stack 1.", ".1f"),
    "turned": Column("Turned (deg)", "How far that stack was turned to fit the scan.", ".1f"),
    "agreement": Column("Agreement", "That stack's local correlation with the scan. 1 is perfect.", ".2f", "higher"),
    "counted": Column("Counted (%)", "That stack's mean weight in the fusion, over the scan's anatomy.", ".0f"),
    "model_mb": Column("Model (MB)", "The size of the weights.", ".1f"),
    "seconds": Column("Seconds", "The time that the method took.", ".1f", "lower"),
}
