"""Measure how well the self-check and the uncertainty predict the true error, on high-resolution volumes."""

import argparse
from pathlib import Path

import numpy as np
from bench import print_table
from scipy import ndimage, stats

from thinslice import pipeline
from thinslice.comparison.protocols import parse_protocol, simulate_acquisition
from thinslice.comparison.self_check import run_self_check
from thinslice.io.files import read_volume
from thinslice.methods.method import build_method_options
from thinslice.quality.metrics import compute_psnr_gain
from thinslice.settings import UpsampleOptions
from thinslice.volumes.intensity import estimate_foreground_scale

METHODS = ("linear", "bicubic", "bspline", "dictionary", "mlp-srgan:sharp", "mlp-srgan", "mlp-srgan:best")


def compare_rankings(ground_truth, scan, options):
    """Return the agreement of the self-check's ranking with the true one, and the results of the methods."""
    methods = [build_method_options(name, options) for name in METHODS]
    results = [pipeline.upsample_volume(scan, method, uncertainty=method.method == "mlp-srgan") for method in methods]
    true_gains = [
        compute_psnr_gain(result.volume.voxels, results[2].volume.voxels, ground_truth.voxels) for result in results
    ]
    self_check_gains = [row["gain"] for row in run_self_check(scan, methods).rows]
    metrics = {"spearman": float(stats.spearmanr(true_gains, self_check_gains).statistic)}
    metrics |= {"true_first": METHODS[np.argmax(true_gains)], "checked_first": METHODS[np.argmax(self_check_gains)]}
    metrics |= {
        f"{source} {METHODS[n]}": gains[n]
        for n in (-2, -1)
        for source, gains in (("true", true_gains), ("checked", self_check_gains))
    }
    return metrics, results


def correlate_uncertainty(ground_truth, result):
    """Correlate the uncertainty with the error, inside the head. Edge strength is the baseline predictor."""
    foreground_scale = estimate_foreground_scale(ground_truth.voxels)
    head_mask = ndimage.binary_fill_holes(ground_truth.voxels > 0.2 * foreground_scale)
    error = result.volume.voxels - ground_truth.voxels
    local_error = np.sqrt(ndimage.gaussian_filter(error**2, 1))[head_mask]
    uncertainty = result.uncertainty.voxels[head_mask]
    edges = ndimage.gaussian_gradient_magnitude(result.volume.voxels, 1)[head_mask]
    pairs = {
        "r_voxel": (uncertainty, np.abs(error[head_mask])),
        "r_local": (uncertainty, local_error),
        "r_local_of_edges": (edges, local_error),
    }
    return {
        **{name: float(np.corrcoef(*pair)[0, 1]) for name, pair in pairs.items()},
        "error_over_uncertainty": float(np.linalg.norm(error[head_mask]) / np.linalg.norm(uncertainty)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("volumes", type=Path, nargs="+")
    parser.add_argument("--protocols", nargs="+", default=["3", "4+1", "5+1.5:flat-top"])
    arguments = parser.parse_args()
    rankings = []
    correlations = []
    for path in arguments.volumes:
        for protocol in arguments.protocols:
            ground_truth, scan, options = simulate_acquisition(
                read_volume(path), parse_protocol(protocol), UpsampleOptions(), 0
            )
            labels = {"volume": path.name, "protocol": protocol}
            (metrics, results) = compare_rankings(ground_truth, scan, options)
            rankings.append(labels | metrics)
            correlations += [
                labels | {"method": result.label} | correlate_uncertainty(ground_truth, result)
                for result in results[-2:]
            ]
    print_table("The self-check's ranking against the true one", rankings)
    print_table("Uncertainty against the true error", correlations)
