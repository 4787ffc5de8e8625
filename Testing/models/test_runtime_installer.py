"""`thinslice install`, the supported versions and the extras, on simulated machines. pip is a test double."""

import shlex
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

import bootstrap
from thinslice import ThinSliceError, diagnostics, pipeline
from thinslice.cli.install import BUILDS
from thinslice.models import requirements, runtime_builds, runtime_installer
from thinslice.models.gpu import GpuInfo
from thinslice.models.runtime_builds import MachineInfo, select_build
from thinslice.settings import UpsampleOptions

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
NEW_GPU = GpuInfo(13, (8, 6))
OLD_CARD = GpuInfo(13, (6, 1))
CPU_BUILD = {"onnxruntime": "1.32.0"}


@pytest.fixture
def pip(monkeypatch):
    """Record the pip commands of `thinslice install` on `machine`, with each path reduced to its file name."""
    state = SimpleNamespace(machine=MachineInfo("linux", True, NEW_GPU, CPU_BUILD), commands=[], failing_command="")

    def call_pip(arguments):
        command, *words = (word for word in arguments[3:] if not word.startswith("--"))
        if command == "download":
            Path(words.pop(0), "build-1.30.0-py3-none-any.whl").touch()
        state.commands.append(" ".join([command, *(Path(word).name for word in words)]))
        return int(command == state.failing_command)

    monkeypatch.setattr(runtime_installer, "subprocess", SimpleNamespace(call=call_pip))
    monkeypatch.setattr(runtime_installer, "find_spec", lambda name: True)
    monkeypatch.setattr(runtime_builds, "detect_machine", lambda: state.machine)
    return state


def test_install_downloads_before_it_uninstalls_cpu_build(pip, run_cli):
    assert "Installed the cuda build" in run_cli("install")
    assert pip.commands == [
        "download onnxruntime-gpu[cuda,cudnn]>1.27.0",
        "uninstall onnxruntime",
        "install build-1.30.0-py3-none-any.whl onnxruntime-1.30.0+placeholder-py3-none-any.whl",
        "install onnxruntime-gpu[cuda,cudnn]>1.27.0",
    ]


@pytest.mark.parametrize(
    ("machine", "arguments", "expected_uninstalled", "expected_installed"),
    [
        (
            MachineInfo("linux", True, OLD_CARD, {**CPU_BUILD, "onnxruntime-gpu": "1", "nvidia-cudnn-cu13": "9"}),
            [],
            "onnxruntime onnxruntime-gpu nvidia-cudnn-cu13",
            "onnxruntime-gpu[cuda,cudnn]>=1.21,<1.27 nvidia-cudnn-cu12<9.11",
        ),
        (
            MachineInfo("linux", True, None, {**CPU_BUILD, "torch": "2.16.0", "nvidia-cudnn-cu13": "9"}),
            ["cuda"],
            "onnxruntime",
            "onnxruntime-gpu[cuda,cudnn]>1.27.0",
        ),
        (MachineInfo("linux", True, None, {"onnxruntime-gpu": "1"}), [], "onnxruntime-gpu", "onnxruntime>=1.19.2"),
        (MachineInfo("win32", True, NEW_GPU, CPU_BUILD), [], "onnxruntime", "onnxruntime-directml"),
        (
            MachineInfo("win32", True, NEW_GPU, {**CPU_BUILD, "torch": "2.15.0+cu130"}),
            [],
            "onnxruntime",
            "onnxruntime-gpu>1.27.0",
        ),
    ],
)
def test_install_leaves_one_build_and_one_cudnn(
    pip, run_cli, machine, arguments, expected_uninstalled, expected_installed
):
    pip.machine = machine
    run_cli("install", *arguments)
    assert pip.commands[1::2] == [f"uninstall {expected_uninstalled}", f"install {expected_installed}"]


def test_failed_download_uninstalls_nothing(pip, run_cli_expect_error):
    pip.failing_command = "download"
    assert "pip download ended with status 1" in run_cli_expect_error("install")
    assert len(pip.commands) == 1


@pytest.mark.parametrize(
    ("machine", "build", "expected"),
    [
        (MachineInfo("linux", True, OLD_CARD, {}), "cuda", "install cuda12"),
        (MachineInfo("linux", True, NEW_GPU, {}), "directml", "needs Windows"),
        (MachineInfo("darwin", False, None, {}), "cuda", "has CoreML"),
        (MachineInfo("linux", True, OLD_CARD, {"torch": "2.16.0", "nvidia-cudnn-cu13": "9"}), "cuda12", "whl/cu126"),
    ],
)
def test_unsuitable_build_is_refused_before_any_download(pip, run_cli_expect_error, machine, build, expected):
    pip.machine = machine
    assert expected in run_cli_expect_error("install", build)
    assert not pip.commands


@given(
    system=st.sampled_from(["linux", "win32"]),
    is_x86=st.booleans(),
    gpu=st.none() | st.builds(GpuInfo, st.integers(10, 14), st.tuples(st.integers(3, 12), st.integers(0, 9))),
    cudnn_versions=st.sets(st.sampled_from([11, 12, 13])),
)
def test_selected_build_is_valid_for_its_machine(system, is_x86, gpu, cudnn_versions):
    machine = MachineInfo(system, is_x86, gpu, {f"nvidia-cudnn-cu{version}": "9" for version in cudnn_versions})
    build = select_build(machine)
    runtime_installer.validate_build(build, machine)
    assert (build != "cpu") == (is_x86 and (system == "win32" or bool(gpu and gpu.supports_cuda(12))))


def test_placeholder_satisfies_requirement_and_is_not_a_build(tmp_path):
    with zipfile.ZipFile(runtime_installer.write_placeholder_wheel(tmp_path, "1.26.0")) as wheel:
        wheel.extractall(tmp_path / "site")
    (placeholder,) = metadata.distributions(path=[str(tmp_path / "site")])
    (requirement,) = map(Requirement, requirements.read_requirements("runtime"))
    assert (placeholder.name, placeholder.version in requirement.specifier) == (requirement.name, True)
    assert all(path.parts[0].endswith(".dist-info") for path in placeholder.files)
    installed = {"onnxruntime": placeholder.version, "onnxruntime-gpu": "1.26.0"}
    assert MachineInfo("linux", True, None, installed).runtime_packages == ["onnxruntime-gpu"]


def test_every_gpu_build_is_a_documented_extra():
    extras = PYPROJECT["tool"]["hatch"]["metadata"]["hooks"]["requirements_txt"]["optional-dependencies"]
    for build in set(BUILDS) - {"cpu"}:
        assert extras[build] == [f"thinslice/requirements/{build}.txt"]
        assert f"| `{build}` |" in (ROOT / "docs" / "installation.md").read_text()


def test_doctor_names_command_for_conflicting_builds(monkeypatch):
    machine = MachineInfo("linux", True, OLD_CARD, {**CPU_BUILD, "onnxruntime-gpu": "1"})
    monkeypatch.setattr(diagnostics, "detect_machine", lambda: machine)
    conflict = next(line.text for line in diagnostics.run_diagnostics() if "overwrite" in line.text)
    assert conflict.startswith("onnxruntime and onnxruntime-gpu")
    assert conflict.endswith("install cuda12")


def test_install_command_for_slicer_runs_without_package_on_path(monkeypatch, tmp_path):
    python = sys.executable
    monkeypatch.setattr(runtime_builds.shutil, "which", lambda name, path=None: name == "PythonSlicer" and python)
    arguments = shlex.split(runtime_builds.format_install_command("cuda"))
    output = subprocess.check_output([arguments[0], "-E", "-S", *arguments[1:], "--help"], cwd=tmp_path, text=True)
    assert output.startswith("usage: thinslice install")


def test_outdated_torch_is_refused_by_every_feature_that_needs_it(
    monkeypatch, run_cli_expect_error, thick_scan, tmp_path
):
    old_torch = SimpleNamespace(version="2.4.1")
    monkeypatch.setattr(requirements, "metadata", SimpleNamespace(distributions=lambda name: [old_torch]))
    (checkpoint := tmp_path / "generator.pth").touch()
    assert "torch 2.4.1 is installed" in run_cli_expect_error("train", tmp_path, tmp_path / "model")
    assert "torch 2.4.1 is installed" in run_cli_expect_error("import", checkpoint, tmp_path / "model")
    for options in (UpsampleOptions(adapt=True), UpsampleOptions(model=checkpoint)):
        with pytest.raises(ThinSliceError, match=r"torch 2\.4\.1 is installed"):
            pipeline.upsample_volume(thick_scan, options)


@pytest.mark.parametrize(
    ("system", "version", "expected"),
    [
        ("linux", (3, 15), "needs Python 3.12, 3.13 or 3.14, but this is Python 3.15, for which onnxruntime has no"),
        ("linux", (3, 11), "but this is Python 3.11. Create an environment with: python3.14 -m venv"),
        ("darwin", (3, 14), "needs Python 3.12 or 3.13, but this is Python 3.14"),
        ("win32", (3, 15), "py -3.14 -m venv"),
    ],
)
def test_unsupported_python_message_names_supported_versions(monkeypatch, system, version, expected):
    monkeypatch.setattr(bootstrap, "sys", SimpleNamespace(platform=system, version_info=version))
    monkeypatch.setattr(bootstrap, "platform", SimpleNamespace(machine=lambda: "x86_64"))
    assert expected in bootstrap.describe_unsupported_python()


def test_requires_python_matches_bootstrap(monkeypatch):
    assert not bootstrap.describe_unsupported_python()
    monkeypatch.setattr(bootstrap, "platform", SimpleNamespace(machine=lambda: "arm64"))
    accepted_versions = SpecifierSet(PYPROJECT["project"]["requires-python"]).filter(f"3.{n}" for n in range(30))
    assert list(accepted_versions) == bootstrap.list_supported_versions()
