"""Every name that the manual of release 0.3.0 shows still works. A later release may add names."""

import ast
import inspect
import json
import re
from pathlib import Path

import pytest
from stored_release import (
    assert_contains_names,
    enter_release_copy,
    read_csv_rows,
    read_snapshot,
    run_command_line,
)

import thinslice
from thinslice.cli import main

COMMAND_FLAGS = read_snapshot("commands")
LIBRARY_PARAMETERS = read_snapshot("library")
TABLES = read_snapshot("tables")
TROUBLESHOOTING_FRAGMENTS = [
    "No axis is thicker than the others",
    "The slices are unevenly spaced",
    "The volume is sheared by",
    "Not a single volume",
    "The volume is a label map or mask",
    "A slice thickness of ... does not fit",
    "Too large",
    "The volumes do not overlap in space",
    "does not agree with the scan",
    "outside the ... that the model ... was made for",
    "Odd and even slices differed",
    "Adapting did not help",
    "Cannot write",
    "The dictionary ... is for another task",
    "Mistake in the recipe",
    "Cannot get the perceptual weights",
    "CUDA cannot be used",
    "Out of memory",
    "The worker process stopped",
    "Could not install",
]


@pytest.fixture
def release_copy(tmp_path, monkeypatch):
    enter_release_copy(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def string_literals():
    """The package's string literals and f-strings, without docstrings."""
    literals = set()
    for path in Path(thinslice.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                literals.add("".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                literals.add(node.value)
    return literals


@pytest.mark.parametrize("subcommand", COMMAND_FLAGS)
def test_subcommand_keeps_its_flags_and_choices(subcommand, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main([*subcommand.split()[1:], "--help"])
    assert exit_info.value.code == 0
    usage = capsys.readouterr().out
    declarations = "\n".join(re.findall(r"^  (-\S.*?)(?:  |$)", usage, re.MULTILINE))
    assert_contains_names(re.findall(r"--[\w-]+", declarations), COMMAND_FLAGS[subcommand])
    for flag, choices in COMMAND_FLAGS[subcommand].items():
        if choices:
            assert_contains_names(re.search(flag + r"\b.*?\{(.*?)\}", declarations)[1].split(","), choices)


def test_package_exports_documented_names():
    assert_contains_names(thinslice.__all__, [*LIBRARY_PARAMETERS, "Cancelled", "ThinSliceError"])
    assert issubclass(thinslice.Cancelled, BaseException)
    assert issubclass(thinslice.ThinSliceError, Exception)


@pytest.mark.parametrize("function_name", LIBRARY_PARAMETERS)
def test_library_function_keeps_its_keywords_and_positional_order(function_name):
    parameters = inspect.signature(getattr(thinslice, function_name)).parameters.values()
    expected = LIBRARY_PARAMETERS[function_name]
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert positional[: len(expected["positional"])] == expected["positional"]
    assert_contains_names((each.name for each in parameters), expected["keywords"])


def test_library_logs_to_documented_logger(release_copy, caplog):
    with caplog.at_level("INFO", "thinslice"):
        thinslice.upsample(image="scan.nii.gz", method="linear")
    assert "thinslice" in {record.name.partition(".")[0] for record in caplog.records}


def test_comparison_keeps_its_attributes_and_row_keys(release_copy):
    comparison = thinslice.compare(
        image="scan.nii.gz",
        methods=["linear", "mlp-srgan:models/sliding.thinslice"],
        reference="results/compact.nii.gz",
    )
    assert_contains_names(comparison.rows[-1], TABLES["compare"])
    assert_contains_names(comparison.images, ["linear", "mlp-srgan (sliding)"])
    assert "ThinSlice" in comparison.methods_text


def test_metrics_keep_their_keys_in_library_and_command(release_copy):
    row = thinslice.metrics(images="results/sliding.nii.gz", reference="results/compact.nii.gz", source="scan.nii.gz")
    assert_contains_names(row, TABLES["metrics"])
    stdout = run_command_line(
        "metrics results/sliding.nii.gz --reference results/compact.nii.gz --input scan.nii.gz --json"
    )
    assert_contains_names(json.loads(stdout)[0], ["volume", *TABLES["metrics"]])


def test_evaluation_keeps_its_attributes_file_names_and_columns(release_copy):
    scores = thinslice.evaluate(sources="fine", folder="scores", methods=["linear", "bicubic"], lesions=True)
    assert_contains_names((path.name for path in Path("scores").iterdir()), TABLES["evaluation_files"])
    for file_name, columns in TABLES["evaluation"].items():
        assert_contains_names(read_csv_rows(Path("scores", file_name))[0], columns)
    assert_contains_names(scores.summary[-1], ["protocol", "method", "psnr", "gain"])
    assert_contains_names(scores.lesions[0], TABLES["evaluation"]["lesion-contrasts.csv"])
    assert_contains_names((Path(path).name for path in scores.plots), ["box-plots.png"])
    assert isinstance(scores.report, str)


def test_evaluation_of_thick_scan_keeps_protocol_names(release_copy):
    scores = thinslice.evaluate("stacks/axial.nii.gz", "scores", methods=["linear"])
    assert_contains_names((row["protocol"] for row in scores.summary), ["as acquired", "skipped", "merged"])


def test_shipped_models_keep_their_names():
    names = [tuple(line.split()[:2]) for line in run_command_line("models").splitlines()]
    assert_contains_names(names, [("mlp-srgan", name) for name in ("default", "best", "sharp")])
    assert_contains_names(names, [("dictionary", name) for name in ("default", "paper-x2", "paper-x4")])


@pytest.mark.parametrize("name", ["default", "best", "sharp", "paper", "paper-content-only", "paper-no-discriminator"])
def test_shipped_network_recipe_keeps_its_name(release_copy, name):
    run_command_line(f"train fine new.npz --pack --recipe {name}")


@pytest.mark.parametrize("name", ["default", "quick", "paper-x2", "paper-x4"])
def test_shipped_dictionary_recipe_keeps_its_name(release_copy, name):
    run_command_line(f"dictionary train fine new.thinslice --recipe {name} --atoms=8 --samples=50 --solver-steps=0")


@pytest.mark.parametrize("fragment", TROUBLESHOOTING_FRAGMENTS)
def test_source_contains_troubleshooting_fragment(string_literals, fragment):
    pattern = re.compile(".*".join(map(re.escape, fragment.split("..."))))
    assert any(map(pattern.search, string_literals))


def test_ambiguous_dicom_directory_raises_troubleshooting_fragment(release_copy):
    with pytest.raises(thinslice.ThinSliceError, match="Several series in"):
        thinslice.read("scans/dicom/study")


@pytest.mark.parametrize("group", ["column_keys", "column_titles", "batch_statuses", "provenance", "scene"])
def test_source_contains_stored_string(string_literals, group):
    """This covers the names that only a slow run, a failure or Slicer would write."""
    assert_contains_names(string_literals, read_snapshot("strings")[group])


def test_training_script_keeps_its_path():
    assert (Path(thinslice.__file__).parents[1] / "Resources" / "Scripts" / "train.py").is_file()
