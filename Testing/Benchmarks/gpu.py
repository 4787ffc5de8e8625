"""Check and time inference through torch and onnxruntime's CUDA provider, beside D-1, then train on the GPU.

It runs from a checkout with torch, numpy, scipy, onnx, packaging, threadpoolctl and tqdm. onnxruntime is optional.
Unknown arguments go to `thinslice train`. The exit status is 1 if a check or the training failed.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from bench import DEFAULT_SIZE, compute_psnr, measure_seconds, print_table, simulate_scan
from published_peer import build_d1, run_eager

from thinslice import ThinSliceError, cli
from thinslice.methods import network
from thinslice.methods.method import MethodInput
from thinslice.models import devices
from thinslice.models.model_file import load_generator
from thinslice.models.networks.authors_checkpoint import import_checkpoint
from thinslice.models.networks.torch_runtime import create_torch_runtime
from thinslice.models.runtime import InferenceError
from thinslice.models.runtime_builds import format_install_command
from thinslice.pipeline.plan import make_plan
from thinslice.settings import UpsampleOptions
from thinslice.training.volume_cache import load_corpus
from thinslice.volumes.intensity import IntensityNormalizer

MIN_AGREEMENT_DB = 60  # PSNR against the reference, inside the head
TRAINING_OPTIONS = {"cuda": ["--workers=12", "--compile", "--memory-gb=24"], "cpu": ["--workers=0"]}


def load_largest_head(cache):
    """Return the largest volume of the training `cache`, cropped or padded to 256 voxels on each axis."""
    volume = max(load_corpus(cache), key=lambda entry: entry.voxel_count).load_volume()
    voxels = volume.dequantize(volume.quantized_voxels[:256, :256, :256]).astype(np.float32)
    return np.pad(voxels, [((256 - size) // 2, (257 - size) // 2) for size in voxels.shape])


def crop_columns(scan, column_count):
    """Return the central `column_count` sagittal planes of `scan`."""
    start = (scan.voxels.shape[2] - column_count) // 2
    return scan.with_voxels(scan.voxels[:, :, start : start + column_count])


def load_onnx_runtime(model, device):
    """Return `model` in onnxruntime on `device`, or the reason why that is unavailable."""
    try:
        runtime = devices._create_cpu_runtime(model) if device == "cpu" else devices.load_gpu_runtime(model, True)
    except ThinSliceError as error:
        return str(error)
    if not isinstance(runtime, str) and "onnxruntime" not in runtime.device.name:  # the product chose torch instead
        return f"its CUDA provider is missing or did not start. Run: {format_install_command('cuda')}"
    return runtime


def measure_runtimes(scan, device, model_names=("default", "best")):
    """Time D-1 and each model through torch and onnxruntime on `device`, and compare their voxels with a reference.

    Return one row for each. Its "check" is "passed", or starts with "FAILED" or "skipped" and gives the cause.
    """
    plan = make_plan(scan, UpsampleOptions())
    voxels = scan.voxels.astype(np.float32)
    method_input = MethodInput(
        plan.slice_model, plan.positions, plan.in_plane_spacing_mm, normalizer=IntensityNormalizer.from_voxels(voxels)
    )
    head_mask = voxels.repeat(4, 0) > 200
    d1 = build_d1()
    baseline_seconds, published_voxels = run_eager(d1, voxels, device)
    if device == "cuda":  # torch's default, which is timed, rounds convolutions to TF32
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            published_voxels = run_eager(d1, voxels, device)[1]

    def upsample_scan(model, runtime):
        return network.run_network(model, runtime, voxels, method_input).voxels

    def measure_runtime(model, runtime, expected):
        if isinstance(runtime, str):
            return {"runtime": "onnxruntime", "check": f"skipped: {runtime}"}
        try:
            result = np.maximum(upsample_scan(model, devices._wrap_inference_errors(runtime)), 0)
        except InferenceError as error:
            return {"runtime": runtime.device.name, "check": f"FAILED: {error}"}
        with np.errstate(divide="ignore"):  # identical voxels give infinity
            agreement_db = compute_psnr(result[head_mask], expected[head_mask])
        elapsed_seconds = measure_seconds(partial(upsample_scan, model, runtime))
        return {
            "runtime": runtime.device.name,
            "time_in_s": elapsed_seconds,
            "times_faster": baseline_seconds / elapsed_seconds,
            "agreement_db": agreement_db,
            "check": "passed" if agreement_db >= MIN_AGREEMENT_DB else f"FAILED: below {MIN_AGREEMENT_DB} dB",
        }

    rows = [{"what": "published D-1, eager", "runtime": f"torch on {device}", "time_in_s": baseline_seconds}]
    with tempfile.TemporaryDirectory() as directory:
        torch.save(d1.state_dict(), Path(directory, "d1.pth"))
        import_checkpoint(Path(directory, "d1.pth"), Path(directory, "d1.thinslice"))
        references = {load_generator(f"{directory}/d1.thinslice"): published_voxels}
        for model in map(load_generator, model_names):
            references[model] = np.maximum(upsample_scan(model, create_torch_runtime(model, "cpu")), 0)
        for model, expected in references.items():
            for runtime in (create_torch_runtime(model, device), load_onnx_runtime(model, device)):
                rows.append({"what": model.name, **measure_runtime(model, runtime, expected)})
    return rows


def build_parser():
    """Return the parser of this script's own arguments."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("cache", type=Path, help="made by `thinslice train DATA CACHE --pack`")
    parser.add_argument("output_directory", type=Path, help="for the model and inference.json")
    parser.add_argument("--device", choices=TRAINING_OPTIONS, default="cuda", help="cpu tests this script")
    parser.add_argument("--models", nargs="+", default=["default", "best"], metavar="NAME_OR_FILE")
    parser.add_argument("--columns", type=int, default=256, metavar="N", help="sagittal planes to time, 2 to 256")
    parser.add_argument(
        "--eclare",
        type=Path,
        nargs="+",
        metavar=("PROGRAM", "VOLUME"),
        help="adds its quality; needs ThinSlice installed",
    )
    return parser


def main(argv=None):
    """Run the checks, the timings and the training, and return the exit status."""
    parser = build_parser()
    arguments, training_arguments = parser.parse_known_args(argv)
    device = arguments.device
    if not 2 <= arguments.columns <= 256:
        parser.error(f"--columns must be in [2, 256], got {arguments.columns}.")
    if device == "cuda" and not torch.cuda.is_available():
        raise ThinSliceError("torch sees no GPU. To test this script without one, pass --device cpu.")
    model_path = arguments.output_directory / "gpu.thinslice"
    training_command = ["train", str(arguments.cache), str(model_path), f"--device={device}"]
    training_command += [*TRAINING_OPTIONS[device], *training_arguments]
    cli.build_parser().parse_args(training_command)  # rejects a mistyped option before the timings
    scan = crop_columns(simulate_scan(load_largest_head(arguments.cache), DEFAULT_SIZE), arguments.columns)
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    rows = measure_runtimes(scan, device, arguments.models)
    (arguments.output_directory / "inference.json").write_text(json.dumps(rows, indent=1))
    device_name = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print_table(f"{' x '.join(map(str, scan.voxels.shape[::-1]))} at x4, warm, on {device_name}", rows)
    if arguments.eclare:
        from eclare_peer import compare_with_eclare

        compare_with_eclare(arguments.eclare[0], arguments.eclare[1:], ["--gpu-id", 0])
    devices.load_gpu_runtime.cache_clear()  # frees the GPU's memory for the training
    return cli.main(training_command) or int(any(row.get("check", "").startswith("FAILED") for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ThinSliceError as error:
        sys.exit(str(error))
