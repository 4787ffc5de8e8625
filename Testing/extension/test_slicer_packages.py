"""Installation of torch through a test double of Slicer's PyTorch extension."""

import sys
from types import SimpleNamespace

from thinslice.extension.install_plan import InstallPlan


def test_pytorch_extension_receives_backend_and_version_requirement(scene, monkeypatch):
    from thinslice.extension import packages

    calls = []

    def install_torch(askConfirmation=False, forceComputationBackend=None, torchVersionRequirement=None):
        calls.append((askConfirmation, forceComputationBackend, torchVersionRequirement))

    logic = SimpleNamespace(installTorch=install_torch)
    monkeypatch.setitem(sys.modules, "PyTorchUtils", SimpleNamespace(PyTorchUtilsLogic=lambda: logic))
    packages.install_packages(InstallPlan(torch_backend="cu126"))
    assert calls == [(False, "cu126", ">=2.13")]
