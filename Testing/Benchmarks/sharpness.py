"""Compare `sharp` with `default`, with and without an unsharp mask, by their distances from the ground truth."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from bench import print_table
from scipy import ndimage

from thinslice import pipeline
from thinslice.comparison.protocols import parse_protocol, simulate_acquisition
from thinslice.io.files import read_volume
from thinslice.models.networks.mlp_srgan import normalize_for_vgg
from thinslice.quality.metrics import MetricPlanes, compute_psnr
from thinslice.settings import UpsampleOptions
from thinslice.training.image_losses import load_vgg_features
from thinslice.volumes.intensity import estimate_foreground_scale
from thinslice.volumes.orientation import resolve_axis


def compute_high_band_power(planes):
    """Return the power in dB, across the slices, at each frequency above the thick slices' Nyquist frequency."""
    power = np.square(np.abs(np.fft.rfft(planes * np.hanning(planes.shape[1])[:, None], axis=1))).mean((0, 2))
    return 10 * np.log10(power[np.fft.rfftfreq(planes.shape[1]) > 1 / 8])


def compute_distances(path, sharp, default, features):
    """Return the VGG distance, spectrum distance and PSNR gain of each candidate, on the volume at `path`."""
    ground_truth, scan, options = simulate_acquisition(
        read_volume(path), parse_protocol("4:bicubic"), UpsampleOptions(), 0
    )
    metric_planes = MetricPlanes.from_volume(ground_truth, resolve_axis(ground_truth.grid, "axial"))

    def upsample_planes(method, model="default"):
        return metric_planes.extract_planes(
            pipeline.upsample_volume(scan, replace(options, method=method, model=model)).volume
        )

    def extract_features(planes):
        return features(
            normalize_for_vgg(torch.tensor(planes[:, None] / (2.5 * estimate_foreground_scale(ground_truth.voxels))))
        )

    true_planes = metric_planes.extract_planes(ground_truth)
    default_planes = upsample_planes("mlp-srgan", default)
    interpolated = upsample_planes("bicubic")
    candidates = {"sharp": upsample_planes("mlp-srgan", sharp), "default": default_planes}
    for amount in (0.25, 0.5, 1, 2):
        candidates[f"default, unsharp {amount}"] = np.maximum(
            default_planes + amount * (default_planes - ndimage.gaussian_filter1d(default_planes, 1, 1)), 0
        )
    target = extract_features(true_planes)
    return {
        name: [
            (extract_features(planes) - target).abs().mean(),
            np.abs(compute_high_band_power(planes) - compute_high_band_power(true_planes)).mean(),
            compute_psnr(planes, true_planes, 1) - compute_psnr(interpolated, true_planes, 1),
        ]
        for name, planes in candidates.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("volumes", type=Path, nargs="+", help="fine volumes")
    parser.add_argument("--sharp", default="sharp")
    parser.add_argument("--default", default="default")
    parser.add_argument("--features", default="timm/vgg16.tv_in1k")
    arguments = parser.parse_args()
    network = load_vgg_features(arguments.features)
    volume_scores = [compute_distances(path, arguments.sharp, arguments.default, network) for path in arguments.volumes]
    means = {name: np.mean([scores[name] for scores in volume_scores], 0).tolist() for name in volume_scores[0]}
    keys = ("vgg_distance", "spectrum_distance_db", "gain")
    print_table(
        "Means over 16 sagittal planes a volume",
        [{"result": name, **dict(zip(keys, values, strict=True))} for name, values in means.items()],
    )
