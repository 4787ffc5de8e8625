"""Packaging checks of the extension that need no build."""

import ast
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fake_slicer.proxy import NAMES, find_known_class, get_class_members

ROOT = Path(__file__).parents[1]
MODULES = ("MLPSRGANUpsample", "DictionarySR")
SLICER_CODE = [*(ROOT / "thinslice" / "extension").rglob("*.py"), *(ROOT / name / f"{name}.py" for name in MODULES)]


def read_cmake_file_list(directory):
    """Return the file names in the CMakeLists.txt of `directory`."""
    text = re.sub("#.*", "", (ROOT / directory / "CMakeLists.txt").read_text())
    return set(re.findall(r"(?<=\s)[\w/-]+\.[a-z]+(?=\s)", text))


@pytest.mark.parametrize("directory", ["thinslice", *MODULES])
def test_cmake_lists_every_file(directory):
    files = (path for path in (ROOT / directory).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    assert read_cmake_file_list(directory) | {"CMakeLists.txt"} == {
        path.relative_to(ROOT / directory).as_posix() for path in files
    }


@pytest.mark.parametrize("name", MODULES)
def test_slicer_can_discover_the_module(name):
    source = (ROOT / name / f"{name}.py").read_bytes().decode("ascii")
    assert f"class {name}(ScriptedLoadableModule):" in source
    assert not source.startswith("#!")
    assert [path.name for path in (ROOT / name).glob("*.py")] == [f"{name}.py"]


def test_extension_urls_are_well_formed_and_name_existing_images():
    urls = re.findall(r'set\(EXTENSION_(?:HOMEPAGE|\w+URLS?) "(.*)"\)', (ROOT / "CMakeLists.txt").read_text())
    assert len(urls) == 3
    assert all(re.fullmatch(r"https://[\w./#-]+", url) for url in urls)
    # The URLs cannot be fetched offline, so check that they share one repository and name files that it contains.
    homepage, *image_urls = urls
    prefix = homepage.partition("#")[0].replace("github.com", "raw.githubusercontent.com") + "/main/"
    for url in image_urls:
        assert url.startswith(prefix)
        assert (ROOT / url.removeprefix(prefix)).is_file()


def test_extensions_index_entry_matches_cmake():
    cmake_text = (ROOT / "CMakeLists.txt").read_text()
    entry = json.loads((ROOT / "ThinSlice.json").read_text())
    assert "slicer-extension-catalog-entry-schema" in entry["$schema"]
    assert f'set(EXTENSION_CATEGORY "{entry["category"]}")' in cmake_text
    assert f'set(EXTENSION_HOMEPAGE "{entry["scm_url"].removesuffix(".git")}#readme")' in cmake_text


def test_slicer_util_names_exist_in_every_supported_version():
    used_names = {name for path in SLICER_CODE for name in re.findall(r"slicer\.util\.(\w+)", path.read_text())}
    assert "loadUI" in used_names
    assert used_names <= NAMES["util"].keys()


def test_ui_files_set_only_existing_properties():
    from PySide6 import QtWidgets

    widgets = [widget for path in ROOT.glob("[!.]*/**/UI/*.ui") for widget in ElementTree.parse(path).iter("widget")]
    assert widgets
    for widget in widgets:
        class_name = widget.get("class")
        known_properties = get_class_members(
            class_name if class_name in NAMES["classes"] else find_known_class(getattr(QtWidgets, class_name)),
            "properties",
        )
        assert {setting.get("name") for setting in widget.findall("property")} <= known_properties


def test_torch_and_slicer_imports_stay_in_their_packages():
    allowed_locations = {"torch": {"training", "simulator", "networks", "adaptation"}} | {
        name: {"extension"} for name in ("slicer", "qt", "ctk", "vtk")
    }
    for path in (ROOT / "thinslice").rglob("*.py"):
        for statement in ast.parse(path.read_text()).body:
            names = (
                [alias.name for alias in statement.names]
                if isinstance(statement, ast.Import)
                else [getattr(statement, "module", "")]
            )
            for package in (str(name).partition(".")[0] for name in names):
                assert package not in allowed_locations or allowed_locations[package] & {
                    *path.relative_to(ROOT).parts,
                    path.stem,
                }, path
                assert package != "threading" or "extension" not in path.parts or path.name == "process.py"
