"""Replace onnxruntime with the build for this machine's GPU."""

import argparse

BUILDS = ("cpu", "cuda", "cuda12", "directml")  # all but "cpu" are also extras of the package


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `thinslice install`."""
    parser.add_argument("build", nargs="?", choices=BUILDS, help="default: the one that suits the driver and the card")


def run_subcommand(arguments: argparse.Namespace) -> None:
    """Install the build that `arguments` name, or the one that suits this machine."""
    from ..models.runtime_builds import detect_machine, select_build
    from ..models.runtime_installer import install_build

    machine = detect_machine()
    build = arguments.build or select_build(machine)
    install_build(build, machine)
    print(f"Installed the {build} build of onnxruntime. `thinslice doctor` tests it.")
