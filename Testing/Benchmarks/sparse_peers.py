"""The dictionary beside SPAMS and scikit-learn. SPAMS is GPL: install spams-bin for this benchmark only."""

import time
import warnings
from functools import partial

import numpy as np
from bench import measure_cli, measure_seconds, print_table

from thinslice.methods.dictionary import coding, in_plane
from thinslice.methods.dictionary.lasso import compute_lasso_objective, solve_lasso
from thinslice.models.dictionary_recipe import DictionaryRecipe
from thinslice.models.model_file import load_model
from thinslice.training.dictionary import learning, samples
from thinslice.volumes.intensity import estimate_foreground_scale
from thinslice.volumes.parallel import get_core_count, map_parallel
from thinslice.volumes.resampling import apply_through_plane_matrix, build_resize_matrix


def benchmark_coding(scan, scan_path, directory):
    """Print the speed of SPAMS's lasso, of ThinSlice's, and of the whole command on `scan_path`."""
    import spams

    arrays = load_model("paper-x4", "dictionary").arrays
    upsampled = apply_through_plane_matrix(
        build_resize_matrix(64, 256), scan.voxels / np.float32(estimate_foreground_scale(scan.voxels))
    )
    features = []
    for plane in np.moveaxis(upsampled, 2, 0)[8::16]:
        pixels = np.lib.stride_tricks.sliding_window_view(plane, (10, 10))
        patch_features = in_plane.extract_feature_windows(plane, 10)[pixels.mean((2, 3)) > 0.1].reshape(-1, 400)
        features.append(patch_features[coding.find_textured_patches(patch_features)])
    patch_count = 16 * sum(map(len, features))
    signals, _ = coding.project_and_normalize(np.concatenate(features)[::10], arrays["projection"])
    atoms = arrays["low"]
    thread_count = get_core_count()

    def solve_with_spams():
        return spams.lasso(
            np.asfortranarray(signals.T), D=np.asfortranarray(atoms.T), lambda1=0.1, mode=2, numThreads=thread_count
        )

    def solve_with_thinslice():
        return np.concatenate(
            list(map_parallel(lambda part: solve_lasso(part, atoms, 0.1), np.array_split(signals, 8), thread_count))
        )

    spams_rate, thinslice_rate = (
        len(signals) / measure_seconds(solver) for solver in (solve_with_spams, solve_with_thinslice)
    )
    excess = (
        compute_lasso_objective(signals, atoms, solve_with_thinslice(), 0.1)
        / compute_lasso_objective(signals, atoms, solve_with_spams().toarray().T, 0.1)
        - 1
    )
    elapsed, memory = measure_cli("upsample", scan_path, directory / "out.nii", "--method=dictionary", "--overwrite")
    rows = [
        {
            "what": "SPAMS lasso, scaled to all patches",
            "patches_a_second": round(spams_rate),
            "seconds": patch_count / spams_rate,
        },
        {
            "what": f"our lasso, {excess:+.2%} in objective",
            "patches_a_second": round(thinslice_rate),
            "seconds": patch_count / thinslice_rate,
        },
        {
            "what": "the command with the dictionary",
            "seconds": elapsed,
            "times_faster": patch_count / spams_rate / elapsed,
            "peak_mb": memory,
        },
    ]
    print_table(f"Sparse coding of {patch_count:,} non-empty patches at the paper's x4 preset", rows)


def benchmark_training(head):
    """On the same patches, scikit-learn runs until it reaches our objective, or for ten times as long."""
    from sklearn.decomposition import MiniBatchDictionaryLearning

    recipe = DictionaryRecipe.from_name_or_file("paper-x4")
    rng = np.random.default_rng(0)
    stack = head[64:192] / np.float32(estimate_foreground_scale(head))
    patches = samples.collect_samples(
        partial(samples.sample_in_plane_patches, [stack], recipe, rng), recipe.samples + 2000, rng
    )
    signals = learning.build_joint_signals(patches, learning.fit_pca(patches.features, 0), recipe.weighting)
    held_out = signals[:2000]
    signals = signals[2000:]

    def compute_objective(atoms):
        return compute_lasso_objective(held_out, atoms, solve_lasso(held_out, atoms, 0.1, 100), 0.1)

    started = time.perf_counter()
    atoms = learning.learn_atoms(signals, recipe.atoms, 0.1, rng)
    thinslice_seconds = time.perf_counter() - started
    target = compute_objective(atoms)
    peer = MiniBatchDictionaryLearning(recipe.atoms, alpha=0.1, random_state=0)
    peer_seconds = 0
    peer_objective = np.inf
    while peer_objective > target and peer_seconds < 10 * thinslice_seconds:
        with warnings.catch_warnings(action="ignore"):
            peer_seconds += (
                measure_seconds(lambda: peer.partial_fit(signals[rng.integers(len(signals), size=256)]), 20) * 20
            )
        peer_objective = compute_objective(peer.components_)
    rows = [
        {"who": "ThinSlice", "seconds": thinslice_seconds, "objective": target},
        {"who": "scikit-learn", "seconds": peer_seconds, "objective": peer_objective},
    ]
    print_table("Dictionary training at the paper's x4 preset", rows)
