import csv
import warnings

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scans import assert_same_in_world, make_axial_volume, make_small_head, reorder_axes
from sklearn.decomposition import sparse_encode

import thinslice
from thinslice import pipeline
from thinslice.io.files import read_volume
from thinslice.methods.dictionary import coding, in_plane
from thinslice.methods.dictionary.lasso import compute_lasso_objective, solve_lasso
from thinslice.methods.dictionary.patches import average_overlapping_patches, compute_padding
from thinslice.models.model_file import load_model
from thinslice.pipeline import enlargement
from thinslice.quality.metrics import compute_psnr
from thinslice.settings import EnlargeOptions, UpsampleOptions
from thinslice.training.dictionary import search, unrolling
from thinslice.training.dictionary.learning import learn_atoms
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel

SMALL_TRAINING_ARGUMENTS = ["--atoms=64", "--solver-steps=60"]


def normalize_rows(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("name", ["paper-x2", "paper-x4"])
@pytest.mark.parametrize("balance", [0.02, 0.1, 0.4])
def test_lasso_objective_is_within_half_percent_of_scikit_learn(ground_truth, name, balance):
    model = load_model(name, "dictionary")
    size = model.card.recipe.patch_size
    atoms = model.arrays["low"]
    features = in_plane.extract_feature_windows(ground_truth.voxels[10], size)[::6, ::6].reshape(-1, 4 * size**2)
    signals, _ = coding.project_and_normalize(features, model.arrays["projection"])
    with warnings.catch_warnings(action="ignore"):
        expected_codes = sparse_encode(
            signals.astype(float), atoms.astype(float), algorithm="lasso_lars", alpha=balance
        )
    codes = solve_lasso(signals, atoms, balance)
    assert compute_lasso_objective(signals, atoms, codes, balance) < 1.005 * compute_lasso_objective(
        signals, atoms, expected_codes, balance
    )
    assert (codes == 0).mean() > 0.85


def test_dictionary_learning_recovers_known_atoms():
    rng = np.random.default_rng(0)
    true_atoms = normalize_rows(rng.standard_normal((16, 24)))
    signals = normalize_rows((rng.standard_normal((8000, 16)) * (rng.random((8000, 16)) < 0.12)) @ true_atoms + 1e-3)
    assert np.median(np.abs(true_atoms @ learn_atoms(signals, 24, 0.1, rng).T).max(1)) > 0.99


def test_unrolled_solver_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    pair = {"low": normalize_rows(rng.standard_normal((12, 5))), "high": np.zeros((12, 3))}
    arrays = {
        name: array + 0.05 * rng.standard_normal(array.shape)
        for name, array in unrolling._initialize_weights(pair, 7).items()
    }
    inputs = rng.standard_normal((40, 7))
    targets = 9 * rng.standard_normal((40, 3))
    norms = rng.random((40, 1))

    def compute_loss(name, perturbation):
        return np.linalg.norm(
            norms * coding.run_unrolled_solver(inputs, arrays | {name: arrays[name] + perturbation}) - targets, axis=1
        ).sum()

    for name, gradient in unrolling.compute_gradients(arrays, inputs, targets, norms).items():
        step = 1e-6 * rng.standard_normal(gradient.shape)
        assert (compute_loss(name, step) - compute_loss(name, -step)) / 2 == pytest.approx(
            (gradient * step).sum(), rel=0.01
        )


@given(st.integers(1, 14), st.integers(1, 14), st.integers(1, 6), st.integers(0, 5))
def test_averaging_overlapping_patches_reconstructs_image(rows, columns, size, overlap):
    image = np.random.default_rng(0).random((rows, columns))
    stride = max(size - overlap, 1)
    padded = np.pad(image, [compute_padding(extent, size, stride) for extent in image.shape])
    patches = sliding_window_view(padded, (size, size))[::stride, ::stride]
    assert np.allclose(average_overlapping_patches(patches, (stride, stride), image.shape), image)


def test_fourier_degradation_truncates_k_space():
    def make_cosine(cycles, count):
        return np.tile(np.cos(2 * np.pi * cycles * (np.arange(count) + 0.5) / count), (count, 1))

    assert np.allclose(
        in_plane.downsample_images(make_cosine(3, 32) + make_cosine(5, 32), 4, "fourier"), make_cosine(3, 8), atol=1e-5
    )


@pytest.mark.parametrize("factor", [2, 4])
def test_enlargement_outperforms_bicubic_and_preserves_field_of_view(ground_truth, factor):
    high_resolution = make_axial_volume(ground_truth.voxels[8:30:10])
    grid = high_resolution.grid.reslice_axis(1, 72 // factor, factor).reslice_axis(2, 64 // factor, factor)
    low_resolution = type(high_resolution)(
        np.abs(in_plane.downsample_images(high_resolution.voxels, factor, "fourier")), grid.origin, grid.axis_vectors
    )
    options = {"factor": factor, "axis": "axial"}
    results = [
        enlargement.enlarge_volume(low_resolution, EnlargeOptions(**options, solver=solver))
        for solver in ("auto", "lasso")
    ]
    unrolled_psnr, lasso_psnr, baseline_psnr = (
        compute_psnr(v.voxels, high_resolution.voxels, 1)
        for v in (*results, enlargement.enlarge_volume(low_resolution, EnlargeOptions(**options), bicubic=True))
    )
    assert results[0].grid.matches_grid(high_resolution.grid)
    assert unrolled_psnr > lasso_psnr > baseline_psnr + 0.3
    assert_same_in_world(
        results[0],
        enlargement.enlarge_volume(reorder_axes(low_resolution, (2, 0, 1), (1,)), EnlargeOptions(**options)),
        0,
    )


def test_enlargement_is_independent_of_band_size(ground_truth, monkeypatch):
    image = sitk.GetImageFromArray(ground_truth.voxels[10])
    expected = sitk.GetArrayFromImage(thinslice.enlarge(image, 2))
    monkeypatch.setattr(in_plane, "_PATCHES_AT_ONCE", 1)
    assert expected.shape == (144, 128)
    assert np.allclose(sitk.GetArrayFromImage(thinslice.enlarge(image, 2)), expected, atol=0.01)


@pytest.mark.parametrize(("mode", "scale"), [("L", 0.25), ("RGBA", 0.25), ("I;16", 50)])
def test_enlarge_preserves_dtype_and_mean_of_2d_image(
    ground_truth, run_cli, run_cli_expect_error, tmp_path, mode, scale
):
    pixels = (ground_truth.voxels[10, :30, :20] * scale).astype(np.uint16 if scale > 1 else np.uint8)
    Image.fromarray(pixels).convert(mode).save(tmp_path / "in.PNG")
    run_cli("dictionary", "enlarge", tmp_path / "in.PNG", tmp_path / "out.png", "--factor=4")
    enlarged = np.asarray(Image.open(tmp_path / "out.png"))
    assert (enlarged.shape, enlarged.dtype) == ((120, 80), pixels.dtype)
    assert enlarged.mean() == pytest.approx(pixels.mean(), rel=0.02)
    assert "for another task" in run_cli_expect_error(
        "dictionary", "enlarge", tmp_path / "in.PNG", tmp_path / "b.png", "--model=paper-x2", "--factor=4"
    )


@pytest.mark.parametrize("own_scan", [False, True])
def test_trained_dictionary_generalizes_to_unseen_head(
    run_cli, high_resolution_directory, thick_scan_file, tmp_path, own_scan
):
    run_cli(
        "dictionary",
        "train",
        thick_scan_file if own_scan else high_resolution_directory,
        tmp_path / "d",
        "--samples=8000",
        *SMALL_TRAINING_ARGUMENTS,
    )
    unseen = make_small_head(7)
    scan = simulate_thick_slices(unseen, SliceModel(4, 4))
    choices = [UpsampleOptions("dictionary", tmp_path / "d", solver=solver) for solver in ("auto", "lasso")]
    unrolled_psnr, lasso_psnr, baseline_psnr = (
        compute_psnr(pipeline.upsample_volume(scan, s).volume.voxels, unseen.voxels, 1)
        for s in (*choices, UpsampleOptions("bspline"))
    )
    assert min(unrolled_psnr, lasso_psnr) > baseline_psnr + 0.7
    assert load_model(str(tmp_path / "d"), "dictionary").raw_card["input"]["flat"] == own_scan
    run_cli("dictionary", "atoms", tmp_path / "d", tmp_path / "atoms.png")
    assert np.asarray(Image.open(tmp_path / "atoms.png")).std() > 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--patch-size=4", "--overlap=4"], "must be below the patch size"),
        (["--samples=10"], "cannot train 512 atoms"),
        (["--balance=2"], "balance must be between"),
        (["--recipe=papre"], "No such recipe"),
        ([], "Too few usable patches"),
    ],
)
def test_dictionary_train_rejects_invalid_parameters(run_cli_expect_error, tmp_path, arguments, message):
    Image.new("L", (40, 40), 90).save(tmp_path / "flat.png")
    assert message in run_cli_expect_error("dictionary", "train", tmp_path / "flat.png", tmp_path / "d", *arguments)


def test_interrupted_search_resumes(
    run_cli, run_cli_expect_error, high_resolution_directory, thick_scan_file, tmp_path, monkeypatch
):
    arguments = [
        "dictionary",
        "search",
        high_resolution_directory,
        tmp_path / "found",
        "--atoms=32",
        "--solver-steps=5",
        "--random-groups=1",
    ]
    arguments += ["--balances", 0.1, 0.9, "--overlaps", 1, 2, "--patch-sizes", 3, 4, "--sample-counts", 500, 2000]
    trainings = []
    train = search.train_in_plane

    def train_and_record(stacks, recipe):
        trainings.append((recipe.balance, recipe.patch_size))
        if len(trainings) == 3:
            raise thinslice.Cancelled
        return train(stacks, search.replace(recipe, samples=min(recipe.samples, 2000)))

    monkeypatch.setattr(search, "train_in_plane", train_and_record)
    run_cli_expect_error(*arguments)
    run_cli(*arguments)
    assert trainings.count((0.9, 3)) == 1
    with (tmp_path / "found" / "results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    scores = {row["sweep"]: float(row["psnr"]) for row in rows}
    assert len(rows) == 11
    assert scores["optimum"] >= scores["samples"] > scores["bicubic"]
    assert (tmp_path / "found" / "curves.png").exists()
    run_cli(
        "dictionary", "enlarge", thick_scan_file, tmp_path / "big.nii", "--model", tmp_path / "found" / "best.thinslice"
    )
    assert read_volume(tmp_path / "big.nii").voxels.shape == (12, 144, 128)
    assert "other data or settings" in run_cli_expect_error(*arguments, "--seed=1")
