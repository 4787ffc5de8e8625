"""Test scans at the benchmark's sizes, and timing utilities."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

sys.path[:0] = [str(Path(__file__).parents[n] / name) for n, name in ((2, ""), (1, ""), (2, "MLPSRGANUpsample"))]

from thinslice.volumes.resampling import apply_through_plane_matrix, build_resize_matrix, resize_planes
from thinslice.volumes.volume import Volume

# Slices, rows and columns; slice spacing and pixel size in mm.
SIZES = {
    "128 x 128 x 20": ((20, 128, 128), 7.2, 1.8),
    "256 x 256 x 64": ((64, 256, 256), 4, 1),
    "512 x 512 x 30": ((30, 512, 512), 4.8, 0.45),
    "256 x 256 x 640": ((640, 256, 256), 4, 1),
}
DEFAULT_SIZE = "256 x 256 x 64"
MAX_REPEATS = int(os.environ.get("THINSLICE_REPEATS", "9"))
# A child inherits its parent's peak memory, so a small intermediate process launches the command.
_MEASURE_SCRIPT = """import resource, subprocess, sys, time
started = time.perf_counter(); subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""


def read_head(path):
    """Return the head at `path` in a 256 mm cube of 1 mm voxels, with axes superior, posterior, left."""
    from thinslice.io.files import read_volume
    from thinslice.volumes.regrid import resample_to_grid
    from thinslice.volumes.volume import Grid

    head = read_volume(path)
    centre = head.origin + (np.array(head.voxels.shape) - 1) / 2 @ head.axis_vectors
    return resample_to_grid(head, Grid((256,) * 3, centre - 127.5, np.eye(3)[::-1])).voxels.astype(np.float32)


def simulate_scan(head, size):
    """Crop and downsample `head` to the entry `size` of SIZES. More than 64 slices are made by tiling."""
    (slice_count, *shape), spacing, pixel_mm = SIZES[size]
    head_slice_count = min(slice_count, 64)
    bbox = (
        slice(128 - round(mm / 2), 128 + round(mm / 2))
        for mm in (head_slice_count * spacing, *(n * pixel_mm for n in shape))
    )
    cropped = head[tuple(bbox)]
    voxels = resize_planes(
        apply_through_plane_matrix(build_resize_matrix(len(cropped), head_slice_count), cropped), tuple(shape)
    )
    voxels = np.tile(
        np.rint(np.maximum(voxels * (2000 / voxels.max()), 0)).astype(np.int16), (slice_count // head_slice_count, 1, 1)
    )
    return Volume(voxels, np.zeros(3), np.eye(3)[::-1] * np.array([spacing, pixel_mm, pixel_mm])[:, None])


def measure_seconds(function, repeats=3):
    """Return the median run time of `function`."""
    times = []
    for _ in range(min(repeats, MAX_REPEATS)):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def measure_interleaved(functions, repeats):
    """Return each function's median run time. The calls are interleaved, so that load affects all equally."""
    return np.median(
        [[measure_seconds(function, 1) for function in functions] for _ in range(min(repeats, MAX_REPEATS))], 0
    ).tolist()


def measure_process(*arguments, repeats=3):
    """Return the median seconds and peak megabytes of a whole process."""
    runs = [
        subprocess.check_output([sys.executable, "-S", "-c", _MEASURE_SCRIPT, *map(str, arguments)]).split()
        for _ in range(min(repeats, MAX_REPEATS))
    ]
    return np.median(np.array(runs, float), 0).tolist()


def measure_cli(*arguments, repeats=3):
    """Return the median seconds and peak megabytes of a `thinslice` command."""
    return measure_process(sys.executable, "-m", "thinslice", *arguments, repeats=repeats)


def compute_psnr(result, expected):
    """Return the PSNR in dB, for the peak of `expected`."""
    return float(20 * np.log10(np.abs(expected).max() / np.sqrt(np.square(result - expected).mean())))


def print_table(title, rows):
    """Print `rows` below `title`."""
    from thinslice.quality.tables import format_text_table

    print(f"\n{title}\n{format_text_table(rows)}", flush=True)
