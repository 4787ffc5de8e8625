"""Create a virtual environment in .venv, then run the demo or the tests in it."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
MIN_MINOR = 12  # of Python 3: Slicer's
MAX_INTEL_MAC_MINOR = 13  # onnxruntime 1.23 is the last release for Intel Macs
COMMANDS = {
    "demo": (".", ["thinslice", "demo", "--overwrite"]),
    "test": (".[test]", ["pytest", "--numprocesses=2", "--dist=worksteal"]),
}


def list_supported_versions() -> list[str]:
    """Return the Python versions from Slicer's to the newest for which onnxruntime has a build on this machine."""
    max_minor = int((ROOT / ".python-version").read_text().split(".")[1])
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        max_minor = MAX_INTEL_MAC_MINOR
    return [f"3.{minor}" for minor in range(MIN_MINOR, max_minor + 1)]


def describe_unsupported_python() -> str:
    """Return the error message for the running Python, or an empty string if it is supported."""
    versions = list_supported_versions()
    version = f"{sys.version_info[0]}.{sys.version_info[1]}"
    if version in versions:
        return ""
    is_too_new = sys.version_info[:2] > (3, MIN_MINOR)
    cause = ", for which onnxruntime has no build on this platform" if is_too_new else ""
    launcher = f"py -{versions[-1]}" if sys.platform == "win32" else f"python{versions[-1]}"
    return (
        f"ThinSlice needs Python {', '.join(versions[:-1])} or {versions[-1]}, but this is Python {version}{cause}."
        f" Create an environment with: {launcher} -m venv .venv"
    )


def find_supported_python() -> str:
    """Return the path of a supported Python, preferring the running one and then the newest."""
    message = describe_unsupported_python()
    if not message:
        return sys.executable
    for version in reversed(list_supported_versions()):
        command = ["py", f"-{version}"] if sys.platform == "win32" else [f"python{version}"]
        if shutil.which(command[0]):  # it may be a launcher or a pyenv shim without that version
            result = subprocess.run(
                [*command, "-X", "utf8", "-c", "import sys; print(sys.executable)"], capture_output=True
            )
            if result.returncode == 0:
                return os.fsdecode(result.stdout).strip()
    sys.exit(message)


def main() -> int:
    """Install the package, run the command named by the first argument, and return its exit status."""
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit("Usage: python3 bootstrap.py demo | test")
    requirement, module_arguments = COMMANDS[sys.argv[1]]
    python = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        subprocess.check_call([find_supported_python(), "-m", "venv", str(ROOT / ".venv")])
    print("Installing into .venv. The first time takes a few minutes.", flush=True)
    install_command = [
        str(python),
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--editable",
        requirement,
    ]
    return subprocess.call(install_command, cwd=ROOT) or subprocess.call(
        [str(python), "-m", *module_arguments, *sys.argv[2:]], cwd=ROOT
    )


if __name__ == "__main__":
    sys.exit(main())
