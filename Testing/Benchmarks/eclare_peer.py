"""Quality beside ECLARE, which trains on each scan. Its full budget needs a GPU."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from bench import print_table

from thinslice import pipeline
from thinslice.comparison.protocols import parse_protocol, simulate_acquisition
from thinslice.io.files import read_volume, write_volume
from thinslice.methods.method import build_method_options
from thinslice.quality.metrics import compute_psnr_gain
from thinslice.settings import UpsampleOptions
from thinslice.volumes.regrid import resample_to_grid


def run_eclare(program, scan, ground_truth, extra_arguments):
    """Return ECLARE's result and its seconds. It is given the true profile, a Gaussian, and its width in pixels."""
    with tempfile.TemporaryDirectory() as directory:
        write_volume(scan, source := Path(directory, "scan.nii.gz"))
        width = scan.thickness / scan.grid.spacing.min()
        started = time.perf_counter()
        eclare_arguments = [
            "--in-fpath",
            source,
            "--out-dir",
            directory,
            "--relative-slice-thickness",
            width,
            *extra_arguments,
        ]
        subprocess.run([program, *map(str, eclare_arguments)], check=True, capture_output=True)
        return resample_to_grid(
            read_volume(Path(directory, "scan_eclare.nii.gz")), ground_truth.grid
        ), time.perf_counter() - started


def compare_with_eclare(program, paths, extra_arguments):
    """Print the PSNR gain and run time of ECLARE and the shipped generators on each of `paths`."""
    rows = []
    for path in paths:
        ground_truth, scan, options = simulate_acquisition(
            read_volume(path), parse_protocol("4+1"), UpsampleOptions(), 0
        )
        baseline, *thinslice_results = (
            pipeline.upsample_volume(scan, build_method_options(name, options))
            for name in ("bspline", "mlp-srgan", "mlp-srgan:best")
        )
        results = {"ECLARE": run_eclare(program, scan, ground_truth, extra_arguments)} | {
            result.label: (result.volume, result.seconds) for result in thinslice_results
        }
        rows += [
            {
                "volume": path.name,
                "method": name,
                "gain": compute_psnr_gain(volume.voxels, baseline.volume.voxels, ground_truth.voxels),
                "seconds": seconds,
            }
            for name, (volume, seconds) in results.items()
        ]
    print_table("4 mm slices with a 1 mm gap", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="run-eclare in its own environment")
    parser.add_argument("volumes", type=Path, nargs="+", help="fine volumes")
    arguments, unknown_arguments = parser.parse_known_args()  # the rest goes to ECLARE
    compare_with_eclare(arguments.program, arguments.volumes, unknown_arguments)
