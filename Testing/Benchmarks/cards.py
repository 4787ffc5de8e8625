"""Score the shipped thin-slice models on volumes that none was trained on, and write the scores into their cards."""

import argparse
import tempfile
from pathlib import Path

from bench import print_table

from thinslice.evaluation.runner import run_evaluation
from thinslice.models.model_file import load_model, save_model
from thinslice.settings import EvaluationOptions

PROTOCOLS = ("4:bicubic", "3", "4+1", "5+1.5:flat-top")
MODELS = [*(("mlp-srgan", name) for name in ("default", "best", "sharp")), ("dictionary", "default")]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("volumes", type=Path, nargs="+")
    options = EvaluationOptions(["linear", "bicubic", "bspline", *map(":".join, MODELS)], protocols=PROTOCOLS)
    with tempfile.TemporaryDirectory() as output_directory:
        summary = run_evaluation(parser.parse_args().volumes, Path(output_directory), options).summary
    print_table("Means", summary)
    for method, name in MODELS:
        model = load_model(name, method)
        rows = [row for row in summary if row["method"] == f"{method} ({name})"]
        scores = {
            "measure": f"dB of PSNR over interpolation by `thinslice evaluate`, mean of {rows[0]['volumes']} volumes",
            **{row["protocol"]: round(row["gain"], 2) for row in rows},
        }
        graph = model.graph if method == "mlp-srgan" else b""
        save_model(model.path, model.raw_card | {"scores": scores}, model.arrays, graph)
