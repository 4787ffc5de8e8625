"""Detects the NVIDIA GPU through its driver, and which CUDA versions it supports."""

import ctypes
import sys
from functools import cache
from typing import NamedTuple

MIN_CAPABILITIES = {12: (6, 0), 13: (7, 5)}  # of the cards that onnxruntime supports, by CUDA major version
_CAPABILITY_ATTRIBUTES = (75, 76)  # CUdevice_attribute values of the major and the minor compute capability


class GpuInfo(NamedTuple):
    """The newest CUDA that the driver runs, and the first card's compute capability."""

    cuda: int
    capability: tuple[int, int]

    def supports_cuda(self, cuda: int) -> bool:
        """Return whether onnxruntime's build for the major version `cuda` (12 or 13) runs on this GPU."""
        return self.cuda >= cuda and self.capability >= MIN_CAPABILITIES[13 if cuda >= 13 else 12]

    def describe(self) -> str:
        """Return the driver's CUDA version and the compute capability, as a phrase."""
        return (
            f"a driver for CUDA {self.cuda} and a card of compute capability {self.capability[0]}.{self.capability[1]}"
        )


@cache
def detect_nvidia_gpu() -> GpuInfo | None:
    """Return the first GPU, or None. Querying the driver takes milliseconds, and initializing torch takes seconds."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version, device, major, minor = (ctypes.c_int() for _ in range(4))
    if (
        driver.cuInit(0)
        or driver.cuDriverGetVersion(ctypes.byref(version))
        or driver.cuDeviceGet(ctypes.byref(device), 0)
    ):
        return None
    for value, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    return GpuInfo(version.value // 1000, (major.value, minor.value))
