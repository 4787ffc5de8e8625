"""The published D-1 as its authors run it: eager float32 torch, one plane at a time."""

import time

import numpy as np
import torch

from thinslice.models.networks import mlp_srgan


def build_d1():
    """Return D-1 with random weights, on which its speed does not depend."""
    torch.manual_seed(0)
    return mlp_srgan.MlpSrganGenerator().eval().requires_grad_(False)


def run_eager(generator, voxels, device="cpu"):
    """Return the seconds that the network alone takes on every sagittal plane, and its result."""
    generator = generator.to(device)
    peak = voxels.max()
    planes = mlp_srgan.normalize_for_vgg(
        torch.tensor(voxels[::-1].transpose(2, 0, 1) / peak, dtype=torch.float32, device=device)[:, None]
    )
    with torch.inference_mode():
        generator(planes[:1]).cpu()
        started = time.perf_counter()
        upsampled = torch.cat([generator(plane[None]) for plane in planes]).cpu()
        elapsed = time.perf_counter() - started
    return elapsed, np.maximum(mlp_srgan.convert_to_grey(upsampled)[:, 0].numpy().transpose(1, 2, 0)[::-1] * peak, 0)
