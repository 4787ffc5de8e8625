"""Access to the files and names of release 0.3.0. Never regenerate them: they represent what users have stored."""

import csv
import io
import json
import shlex
import shutil
import zipfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from thinslice.cli import main

RELEASE_DIRECTORY = Path(__file__).with_name("stored") / "format-1-0.3.0"


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_snapshot(name):
    return read_json(RELEASE_DIRECTORY / "names" / f"{name}.json")


def enter_release_copy(directory, monkeypatch):
    """Copy the release's files into `directory`, and make the copy the working directory."""
    monkeypatch.chdir(shutil.copytree(RELEASE_DIRECTORY, directory / "release"))


def run_command_line(command_line):
    """Run a `thinslice` command line that must succeed, and return its stdout."""
    with redirect_stdout(io.StringIO()) as stdout:
        assert main(shlex.split(command_line)) == 0
    return stdout.getvalue()


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_card(model_path):
    with zipfile.ZipFile(model_path) as archive:
        return json.loads(archive.read("card.json"))


def read_array_shapes(model_path):
    with zipfile.ZipFile(model_path) as archive, np.load(io.BytesIO(archive.read("arrays.npz"))) as arrays:
        return {name: list(array.shape) for name, array in arrays.items()}


def flatten_json(value, prefix=""):
    """Return the leaves of nested dictionaries by their dotted key paths."""
    if not isinstance(value, dict):
        return {prefix.removesuffix("."): value}
    return {path: leaf for key in value for path, leaf in flatten_json(value[key], f"{prefix}{key}.").items()}


def assert_contains_names(actual, expected):
    """Assert that no name in `expected` is missing from `actual`. A later release may add names."""
    missing = sorted(set(expected) - set(actual))
    assert not missing, f"missing names: {missing}"


def assert_contains_items(actual, expected):
    """Assert that each nested key of `expected` has the same value in `actual`."""
    actual_leaves = flatten_json(actual)
    differences = {
        path: (actual_leaves.get(path, "<missing>"), leaf)
        for path, leaf in flatten_json(expected).items()
        if actual_leaves.get(path, "<missing>") != leaf
    }
    assert not differences, f"(actual, expected) by key: {differences}"
