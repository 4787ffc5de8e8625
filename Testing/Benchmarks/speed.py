"""Time each feature through each interface, beside its peers, in one run. Run it on an idle machine."""

import argparse
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import SimpleITK as sitk
import sparse_peers
from bench import (
    DEFAULT_SIZE,
    SIZES,
    compute_psnr,
    measure_cli,
    measure_interleaved,
    measure_process,
    measure_seconds,
    print_table,
    read_head,
    simulate_scan,
)
from scans import write_dicom

import thinslice
from thinslice import pipeline
from thinslice.batching import quality_control
from thinslice.extension.worker.upsampling_tasks import UpsampleTask
from thinslice.io.files import read_volume, write_volume
from thinslice.models.model_file import load_model
from thinslice.models.runtime import Device, Runtime
from thinslice.progress import ignore_progress
from thinslice.settings import UpsampleOptions
from thinslice.volumes.parallel import get_core_count
from thinslice.volumes.sitk_conversion import convert_to_sitk
from thinslice.volumes.volume import Volume

_REFORMAT = ("--reformat=coronal", "--slab=2")


def _time_against_published(head, directory, generator, models):
    """Return a row for the published network and each model, and that network's voxels."""
    from published_peer import run_eager

    write_volume(scan := simulate_scan(head, DEFAULT_SIZE), directory / "in.nii")
    baseline, expected = run_eager(generator, scan.voxels)
    rows = [{"what": "published D-1, the network alone", "seconds": baseline}]
    for model, repeats in models.items():
        command = [
            "upsample",
            directory / "in.nii",
            directory / "out.nii",
            "--model",
            model,
            "--device=cpu",
            "--overwrite",
        ]
        elapsed, memory = measure_cli(*command, repeats=repeats)
        row = {"seconds": elapsed, "times_faster": baseline / elapsed, "peak_mb": memory}
        rows.append({"what": f"the command with {Path(model).stem}", **row})
    return rows, expected


def benchmark_published(head, directory):
    """Time the shipped models beside the published D-1."""
    from published_peer import build_d1

    rows, _ = _time_against_published(
        head, directory, build_d1(), {"default": 5, "best": 1, "compact": 5, "compact-best": 1}
    )
    print_table(f"{DEFAULT_SIZE} at x4, .nii in and out", rows)


def benchmark_imported(head, directory):
    """Time an imported D-1, and compare its voxels with torch's."""
    import torch
    from published_peer import build_d1

    torch.save((generator := build_d1()).state_dict(), directory / "d1.pth")
    measure_cli("import", directory / "d1.pth", directory / "d1.thinslice", repeats=1)
    rows, expected = _time_against_published(head, directory, generator, {directory / "d1.thinslice": 1})
    voxels = simulate_scan(head, DEFAULT_SIZE).voxels
    head_mask = voxels.repeat(4, 0) > 0.1 * voxels.max()
    rows[-1]["agreement_db"] = compute_psnr(read_volume(directory / "out.nii").voxels[head_mask], expected[head_mask])
    print_table("An imported D-1", rows)


def benchmark_library(head, directory):
    """Time the library's methods beside SimpleITK's B-spline."""
    scan = simulate_scan(head, DEFAULT_SIZE)
    image = convert_to_sitk(scan)
    result = thinslice.upsample(convert_to_sitk(scan))
    calls = {
        "SimpleITK's B-spline": lambda: sitk.Resample(
            image, result, sitk.Transform(), sitk.sitkBSpline, 0, sitk.sitkFloat32
        )
    }
    calls |= {
        method: lambda method=method: thinslice.upsample(image, method)
        for method in ("mlp-srgan", "dictionary", "bspline")
    }
    rows = [
        {"call": name, "time_in_s": time}
        for name, time in zip(calls, measure_interleaved(calls.values(), 7), strict=True)
    ]
    uncertainty_seconds = measure_seconds(lambda: thinslice.upsample_with_uncertainty(image), 1)
    rows.append({"call": "mlp-srgan with uncertainty", "time_in_s": uncertainty_seconds})
    functions = (
        lambda: pipeline.upsample_volume(scan, UpsampleOptions()),
        lambda: UpsampleTask(scan, UpsampleOptions()).run(ignore_progress),
    )
    pipeline_seconds, task_seconds = measure_interleaved(functions, 5)
    print_table(
        f"The library on {DEFAULT_SIZE}; the metric table adds {task_seconds / pipeline_seconds - 1:.0%} to a run", rows
    )


def benchmark_overheads(head, directory):
    """Time the pipeline with a zero-cost network, which approximates a GPU, and the quality page's outputs."""
    sizes = load_model("default", "mlp-srgan").card.sizes
    rows = []
    zeros = cache(lambda count, _, slices, pixels: np.zeros((count, sizes.planes, slices, sizes.terms, pixels), "f4"))
    zero_cost_runtime = Runtime(
        lambda planes, _, *states: [zeros(*planes.shape), *states], Device(), get_core_count(), get_core_count()
    )
    for size in (DEFAULT_SIZE, "512 x 512 x 30"):
        scan = simulate_scan(head, size)
        result = pipeline.upsample_volume(scan, UpsampleOptions())
        functions = {
            "free_network": partial(pipeline.upsample_volume, scan, UpsampleOptions(device="cpu")),
            "quality_metrics": partial(quality_control.compute_quality_metrics, scan, result, UpsampleOptions()),
            "quality_preview": partial(quality_control.write_preview, scan, result.volume, directory / "picture.jpg"),
        }
        with mock.patch("thinslice.models.devices._create_cpu_runtime", return_value=zero_cost_runtime):
            rows.append(
                {
                    "size": size,
                    "seconds": result.seconds,
                    **{k: measure_seconds(function, 5) for k, function in functions.items()},
                }
            )
    print_table("Overheads, in seconds", rows)


def benchmark_interfaces(head, directory):
    """Time the library, the console, the panel and the command at each size."""
    from fake_slicer import application

    application.install()
    import slicer

    import MLPSRGANUpsample
    from thinslice.extension.scene import nodes

    panel = application.open_panel(MLPSRGANUpsample.MLPSRGANUpsampleWidget)
    rows = []
    for size in SIZES:
        scan = simulate_scan(head, size)
        repeats = 3 if size in list(SIZES)[:3] else 1
        write_volume(scan, directory / "in.nii.gz")
        write_dicom(scan, directory / size, SliceThickness=scan.grid.spacing[0].round(3))
        image = convert_to_sitk(scan)
        node = application.show_loaded_volume(nodes.add_volume(scan, size))
        pauses = []
        if not rows:
            panel.logic.process(node)  # warm up the worker
        functions = {
            "library": lambda image=image: thinslice.upsample(image),
            "console": lambda node=node: panel.logic.process(node),
            "panel": lambda pauses=pauses: pauses.append(application.click_and_wait(panel, panel.ui.applyButton)),
        }
        row = {"size": size, **dict(zip(functions, measure_interleaved(functions.values(), repeats), strict=True))}
        row["longest_pause_ms"] = round(1000 * max(pauses))
        row["output_mb"] = round(
            4
            * nodes.get_node_grid(slicer.util.getNodesByClass(nodes.SCALAR_VOLUME_CLASS)[-1]).shape[0]
            * scan.voxels[0].size
            / 2**20
        )
        slicer.mrmlScene.Clear(0)
        row["command_gz"], row["peak_mb"] = measure_cli(
            "upsample", directory / "in.nii.gz", directory / "out.nii.gz", "--overwrite", repeats=repeats
        )
        row["command_dicom"], _ = measure_cli(
            "upsample", directory / size, directory / "out", "--dicom", "--overwrite", repeats=1
        )
        rows.append(row)
    application.close_panel(panel)
    print_table("Seconds through each interface; the panel is the fake Slicer's", rows)


def benchmark_features(head, directory):
    """Time each of the other commands once."""
    scan = simulate_scan(head, DEFAULT_SIZE)
    source = directory / "in.nii.gz"
    write_volume(scan, source)
    write_volume(scan.with_voxels((scan.voxels // 400).astype("uint8")), directory / "labels.nii.gz")
    write_dicom(scan, directory / "dicom", SliceThickness=4)
    write_volume(simulate_scan(head, "128 x 128 x 20"), directory / "small.nii")
    write_volume(Volume(head, np.zeros(3), np.eye(3)[::-1]), directory / "fine.nii")
    runs = {
        "upsample with labels": [
            "upsample",
            source,
            directory / "thin.nii",
            "--labels",
            directory / "labels.nii.gz",
            directory / "l.nii",
        ],
        "coronal slabs as DICOM": ["upsample", directory / "dicom", directory / "cor", "--dicom", *_REFORMAT],
        "metrics": ["metrics", directory / "thin.nii", "--input", source],
        "simulate": ["simulate", directory / "thin.nii", directory / "thick.nii"],
        "compare": ["compare", source, directory / "report.html"],
        "compare --self-check": ["compare", source, directory / "check.html", "--self-check"],
        "upsample --like --align": [
            "upsample",
            source,
            directory / "on.nii",
            "--like",
            directory / "thin.nii",
            "--align",
        ],
        "upsample --int16": ["upsample", source, directory / "short.nii.gz", "--int16"],
        "compare --figure": ["compare", source, directory / "paper.html", "--figure", directory / "figure.pdf"],
        "evaluate --lesions": ["evaluate", directory / "fine.nii", directory / "lesions", "--lesions"],
        "evaluate": ["evaluate", directory / "fine.nii", directory / "scores"],
        "dictionary enlarge, 128 x 128 x 20": [
            "dictionary",
            "enlarge",
            directory / "small.nii",
            directory / "large.nii",
        ],
        "demo": ["demo", directory / "demo"],
    }
    rows = [
        dict(zip(("command", "seconds", "peak_mb"), (name, *measure_cli(*command, repeats=1)), strict=True))
        for name, command in runs.items()
    ]
    help_seconds = measure_cli("--help", repeats=9)[0]
    numpy_seconds = measure_process(sys.executable, "-c", "import numpy", repeats=9)[0]
    print_table(f"Other commands; --help takes {help_seconds:.3f} s, and importing numpy {numpy_seconds:.3f} s", rows)


def benchmark_batch(head, directory):
    """Time batches beside their bare computation."""
    scan = simulate_scan(head, DEFAULT_SIZE)
    rows = []
    pipeline.upsample_volume(scan, UpsampleOptions())
    for count in (5, 50):
        (cohort := directory / f"cohort{count}").mkdir()
        for index in range(count):
            write_volume(scan, cohort / f"{index}.nii.gz")
        pipeline_seconds = count * measure_seconds(lambda: pipeline.upsample_volume(scan, UpsampleOptions()), 5)
        elapsed, memory = measure_cli("batch", cohort, directory / f"thin{count}", repeats=1)
        rows.append(
            {
                "scans": count,
                "seconds": elapsed,
                "bare_compute": pipeline_seconds,
                "ratio": elapsed / pipeline_seconds,
                "peak_mb": memory,
            }
        )
    print_table(f"Batches of {DEFAULT_SIZE}, .nii.gz in and out", rows)


def benchmark_dictionary(head, directory):
    """Time sparse coding and dictionary training beside their peers."""
    write_volume(scan := simulate_scan(head, DEFAULT_SIZE), directory / "in.nii")
    sparse_peers.benchmark_coding(scan, directory / "in.nii", directory)
    sparse_peers.benchmark_training(head)


def benchmark_eclare(head, directory, program):
    """Time a few steps of ECLARE's training on a scan, and extrapolate to its million patches."""
    scan = simulate_scan(head, DEFAULT_SIZE)
    write_volume(scan.with_voxels(scan.voxels[28:36, 96:160, 96:160]), directory / "crop.nii")
    command = [program, "--in-fpath", directory / "crop.nii", "--out-dir", directory, "--relative-slice-thickness", 4]
    short_run_seconds, long_run_seconds = (
        measure_process(*command, "--n-patches", count, repeats=1)[0] for count in (128, 640)
    )
    write_volume(scan, directory / "in.nii")
    thinslice_seconds = measure_cli("upsample", directory / "in.nii", directory / "out.nii", "--overwrite")[0]
    eclare_seconds = (long_run_seconds - short_run_seconds) / 512 * 1e6
    print_table(
        "ECLARE",
        [
            {
                "eclare_training_scaled": round(eclare_seconds),
                "seconds": thinslice_seconds,
                "times_faster": round(eclare_seconds / thinslice_seconds),
            }
        ],
    )


PARTS = {
    part.__name__.removeprefix("benchmark_"): part
    for part in (
        benchmark_published,
        benchmark_imported,
        benchmark_library,
        benchmark_overheads,
        benchmark_interfaces,
        benchmark_features,
        benchmark_batch,
        benchmark_dictionary,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("head", type=Path, help="a fine volume of a whole real head")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--eclare", type=Path, help="run-eclare in its own environment; adds it as a peer")
    arguments = parser.parse_args()
    head_voxels = read_head(arguments.head)
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as temporary_directory:
            PARTS[name](head_voxels, Path(temporary_directory))
    if arguments.eclare:
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmark_eclare(head_voxels, Path(temporary_directory), arguments.eclare)
