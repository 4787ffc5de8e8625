"""The script for a bare GPU machine, run on the CPU with a tiny input."""

import json
import os
import subprocess
import sys
from pathlib import Path

from thinslice.models.model_file import load_generator

SCRIPT = Path(__file__).parent / "Benchmarks" / "gpu.py"
ABSENT_MODULES = "SimpleITK nibabel pydicom skimage pywt isal PIL matplotlib tensorboard safetensors huggingface_hub"
RECIPE = '[network]\nkind = "separable"\nchannels = 8\nblocks = "y1x"\n[training]\nbatch_size = 1\npatch_size = [8, 16]'


def test_gpu_script_checks_times_and_trains_on_bare_machine(run_cli, high_resolution_directory, tmp_path):
    run_cli("train", high_resolution_directory, tmp_path / "cache.npz", "--pack")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({ABSENT_MODULES.split()}))"
    code += f"; sys.path.insert(0, {str(SCRIPT.parent)!r}); runpy.run_path({str(SCRIPT)!r}, run_name='__main__')"
    arguments = [
        "cache.npz",
        "output",
        "--device=cpu",
        "--columns=2",
        "--models",
        "default",
        "--recipe=recipe.toml",
        "--steps=2",
    ]
    process = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        cwd=tmp_path,
        env={**os.environ, "THINSLICE_REPEATS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "2 x 256 x 64 at x4" in process.stdout
    baseline, *rows = json.loads((tmp_path / "output" / "inference.json").read_text())
    assert baseline["time_in_s"] > 0
    assert [(row["what"], row["runtime"], row["check"]) for row in rows] == [
        (name, runtime, "passed") for name in ("d1", "default") for runtime in ("CPU (torch)", "CPU (onnxruntime)")
    ]
    assert load_generator(str(tmp_path / "output" / "gpu.thinslice")).card.architecture.blocks == "y1x"
