"""Time the fusion of two stacks beside one stack, and beside classical least squares. Run it on an idle machine."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from bench import measure_cli, measure_seconds, print_table, read_head
from scipy.sparse.linalg import LinearOperator, cg

from thinslice.io.files import write_volume
from thinslice.settings import SimulationOptions
from thinslice.volumes.resampling import compute_centered_positions
from thinslice.volumes.simulation import simulate_stacks
from thinslice.volumes.slice_model import SliceModel
from thinslice.volumes.volume import Volume

SMOOTHNESS = 0.01


def solve_tikhonov(stacks, shape):
    """Solve first-order Tikhonov least squares by conjugate gradients. Stack n is aligned, and sliced on axis n."""

    def apply_along_axis(matrix, voxels, axis):
        return np.moveaxis(np.tensordot(matrix, voxels, (1, axis)), 0, axis)

    counts = [stack.shape[axis] for axis, stack in enumerate(stacks)]
    forward_matrices = [
        SliceModel(4, 4, "gaussian")
        .build_forward_matrix(count, compute_centered_positions(count, shape[axis], 1 / 4))
        .astype(np.float32)
        for axis, count in enumerate(counts)
    ]
    normal_matrices = [
        SMOOTHNESS * (step := np.diff(np.eye(size, dtype=np.float32), axis=0)).T @ step for size in shape
    ]
    for axis, forward_matrix in enumerate(forward_matrices):
        normal_matrices[axis] += forward_matrix.T @ forward_matrix
    right_hand_side = sum(
        apply_along_axis(forward_matrix.T, stack, axis)
        for axis, (forward_matrix, stack) in enumerate(zip(forward_matrices, stacks, strict=True))
    )

    def apply_normal_operator(flat):
        return sum(
            apply_along_axis(matrix, flat.reshape(shape), axis) for axis, matrix in enumerate(normal_matrices)
        ).ravel()

    return cg(
        LinearOperator((right_hand_side.size,) * 2, apply_normal_operator, dtype=np.float32),
        right_hand_side.ravel(),
        rtol=1e-3,
    )[0].reshape(shape)


def main(head, directory):
    """Print the time and memory of one stack and of two, and the time of the classical solver."""
    ground_truth = Volume(head[48:208], np.zeros(3), np.eye(3)[::-1])
    options = {"thickness": 4, "planes": ("axial", "coronal"), "noise": 0.02}
    first, second = simulate_stacks(ground_truth, SimulationOptions(**options, motion=3))
    write_volume(first, directory / "axial.nii")
    write_volume(second, directory / "coronal.nii")
    arguments = ["upsample", directory / "axial.nii", directory / "out.nii", "--overwrite"]
    rows = []
    for name, extra_arguments in (("one stack", []), ("two stacks", ["--stacks", directory / "coronal.nii"])):
        rows.append(
            dict(
                zip(
                    ("what", "seconds", "peak_mb"),
                    (name, *measure_cli(*arguments, *extra_arguments, repeats=1)),
                    strict=True,
                )
            )
        )
    motionless_stacks = [stack.voxels for stack in simulate_stacks(ground_truth, SimulationOptions(**options))]
    solver_seconds = measure_seconds(lambda: solve_tikhonov(motionless_stacks, ground_truth.voxels.shape), 1)
    print_table(
        f"{first.voxels.shape} and {second.voxels.shape}",
        [*rows, {"what": "classical, the solver alone", "seconds": solver_seconds}],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("head", type=Path, help="a fine volume of a whole real head")
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(read_head(parser.parse_args().head), Path(temporary_directory))
