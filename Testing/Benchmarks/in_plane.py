"""PSNR of the shipped in-plane dictionaries after k-space truncation, on four axial planes of each fine volume."""

import argparse
from pathlib import Path

import numpy as np
from bench import print_table

from thinslice.io.files import read_volume
from thinslice.methods.dictionary.in_plane import downsample_images, enlarge_images
from thinslice.models.model_file import load_model
from thinslice.quality.metrics import compute_psnr
from thinslice.training.dictionary.samples import crop_to_multiple, extract_high_resolution_planes
from thinslice.volumes.resampling import resize_planes


def compute_scores(path, factor):
    """Return the PSNR in dB of each method at `factor`, on the volume at `path`."""
    stack = extract_high_resolution_planes(read_volume(path))
    model = load_model(f"paper-x{factor}", "dictionary")
    ground_truth = np.stack([crop_to_multiple(stack[n * len(stack) // 5], factor) for n in range(1, 5)])
    low_resolution = downsample_images(ground_truth, factor, "fourier")
    recipe = model.card.recipe
    results = {
        "bicubic": resize_planes(low_resolution, ground_truth.shape[1:]),
        "back_projection_alone": enlarge_images(
            low_resolution, recipe, model.arrays | {"high": 0 * model.arrays["high"]}, "lasso"
        ),
        **{solver: enlarge_images(low_resolution, recipe, model.arrays, solver) for solver in ("lasso", "unrolled")},
    }
    return {name: compute_psnr(result, ground_truth, float(np.ptp(ground_truth))) for name, result in results.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("volumes", type=Path, nargs="+")
    volumes = parser.parse_args().volumes
    rows = []
    for factor in (2, 4):
        volume_scores = [compute_scores(path, factor) for path in volumes]
        rows.append(
            {
                "factor": factor,
                **{name: float(np.mean([row[name] for row in volume_scores])) for name in volume_scores[0]},
            }
        )
    print_table("Mean PSNR in dB", rows)
