"""Training networks: recipes, losses, resuming, growth and distillation."""

import csv
import logging
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scans import assert_same_in_world
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from thinslice import ThinSliceError, pipeline
from thinslice.models.architectures import ARCHITECTURES
from thinslice.models.model_file import load_model
from thinslice.models.networks.export import export_network
from thinslice.models.networks.factory import build_network
from thinslice.models.recipe import NetworkConfig, Recipe
from thinslice.models.recipe_file import list_shipped_recipes, load_recipe, parse_table
from thinslice.settings import UpsampleOptions
from thinslice.training.fidelity_losses import compute_dimming_loss, compute_invention_loss, compute_local_bounds
from thinslice.training.image_losses import compute_relativistic_loss, load_vgg_features
from thinslice.training.volume_cache import load_corpus

SCRIPT = Path(__file__).parents[2] / "Resources" / "Scripts" / "train.py"
TINY_RECIPE = (
    '[network]\nchannels = 16\nblocks = "cm"\nmixer_width = 8\n[training]\nbatch_size = 4\npatch_size = [8, 32]\n'
)
CPU_ARGUMENTS = ["--workers=0", "--device=cpu"]


@pytest.fixture
def write_recipe(tmp_path):
    def write_file(text):
        (tmp_path / "recipe.toml").write_text(text)
        return f"--recipe={tmp_path / 'recipe.toml'}"

    return write_file


@pytest.fixture(scope="module")
def narrow_vgg(tmp_path_factory):
    """VGG19's layout with few channels and random weights."""
    indices = (0, 2, 5, 7, 10, 12, 14, 16, 19, 21, 23, 25, 28, 30, 32, 34)
    generator = torch.Generator().manual_seed(0)
    tensors = {f"features.{n}.weight": 0.2 * torch.randn(6, 6 if n else 3, 3, 3, generator=generator) for n in indices}
    save_file(
        tensors | {f"features.{n}.bias": torch.zeros(6) for n in indices},
        path := tmp_path_factory.mktemp("vgg") / "vgg.safetensors",
    )
    return path


def read_curve(model, name):
    return [point.value for point in EventAccumulator(f"{model}.curves").Reload().Scalars(name)]


def test_the_compact_generator_learns_and_runs(
    run_cli, high_resolution_directory, thick_scan_file, tmp_path, write_recipe
):
    model = tmp_path / "m.thinslice"
    run_cli(
        "train",
        high_resolution_directory,
        model,
        write_recipe(TINY_RECIPE),
        "--steps=400",
        "--folds=3",
        "--fold=2",
        "--report-seconds=10",
        *CPU_ARGUMENTS,
    )
    assert read_curve(model, "validation gain")[-1] > 0.15  # untrained, it equals interpolation
    assert EventAccumulator(f"{model}.curves").Reload().Tags()["images"]
    assert "mlp-srgan (m)" in run_cli("upsample", thick_scan_file, tmp_path / "thin.nii", "--model", model)
    assert not list(tmp_path.glob("*.checkpoint"))
    assert b"sub-0" not in model.read_bytes()


@pytest.mark.parametrize("kind", [kind for kind, architecture in ARCHITECTURES.items() if not architecture.any_ratio])
def test_every_published_network_learns_and_runs(
    run_cli, high_resolution_directory, thick_scan, tmp_path, write_recipe, kind
):
    text = "[network]\nsize = [8, 16]\n[loss]\ncontent = 1\n"
    text += '[training]\nbatch_size = 2\noptimiser = "adam"\nlearning_rate = 2e-4'
    model = tmp_path / "m"
    run_cli(
        "train",
        high_resolution_directory,
        model,
        write_recipe(text),
        "--network",
        kind,
        "--depth=1",
        "--steps=24",
        "--report-seconds=0",
        *CPU_ARGUMENTS,
    )
    losses = read_curve(model, "loss")
    assert np.mean(losses[-8:]) < 0.93 * np.mean(losses[:8])
    result = pipeline.upsample_volume(
        thick_scan.with_voxels(thick_scan.voxels[:, :20, :3]), UpsampleOptions(model=model)
    ).volume
    assert result.voxels.shape == (48, 20, 3)


def build_adversarial_recipe(features):
    weights = "perceptual = 1\ncontent = 0.01\nadversarial = 0.005\nwarm_up_steps = 3"
    return TINY_RECIPE + f'optimiser = "adam"\n[loss]\n{weights}\nfeatures = "{features}"'


def test_a_killed_adversarial_run_resumes_to_the_same_weights(
    high_resolution_directory, tmp_path, write_recipe, narrow_vgg
):
    def start_training(name):
        arguments = [
            SCRIPT,
            high_resolution_directory,
            tmp_path / name,
            write_recipe(build_adversarial_recipe(narrow_vgg)),
            "--steps=12",
            "--report-seconds=0",
            *CPU_ARGUMENTS,
        ]
        return subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True)

    log = start_training("unbroken").communicate()[1]
    assert [("discriminator" in line) for line in re.findall("Step.*", log)] == [False] * 3 + [True] * 9
    killed = start_training("broken")
    next(line for line in killed.stderr if line.startswith("Step 5 "))
    killed.kill()
    killed.communicate()
    assert "Resuming at step" in start_training("broken").communicate()[1]
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "unbroken").read_bytes()


def test_torchrun_with_two_processes_trains_on_different_data(
    high_resolution_directory, tmp_path, write_recipe, run_cli
):
    arguments = [high_resolution_directory, tmp_path / "two", write_recipe(TINY_RECIPE), "--steps=6", *CPU_ARGUMENTS]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    subprocess.run(
        [*launcher, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", SCRIPT, *arguments],
        check=True,
        timeout=200,
    )
    run_cli("train", *arguments[:1], tmp_path / "one", *arguments[2:])
    one, two = (load_model(str(tmp_path / name), "mlp-srgan").arrays["head.weight"] for name in ("one", "two"))
    assert np.abs(two).max() > 0
    assert not np.array_equal(one, two)


def test_cross_validation_scores_each_subject_with_its_own_fold(
    run_cli, run_cli_expect_error, high_resolution_directory, tmp_path, write_recipe
):
    run_cli(
        "train",
        high_resolution_directory,
        tmp_path / "m.thinslice",
        write_recipe(TINY_RECIPE),
        "--steps=2",
        "--folds=3",
        *CPU_ARGUMENTS,
    )
    models = sorted(tmp_path.glob("m-fold?.thinslice"))
    held_out = [load_model(str(model), "mlp-srgan").card.held_out_digests for model in models]
    assert len({digest for (digest,) in held_out}) == 3
    run_cli(
        "evaluate", high_resolution_directory, tmp_path / "scores", "--methods", "bicubic", "--fold-models", *models
    )
    with (tmp_path / "scores" / "summary.csv").open(encoding="utf-8-sig") as file:
        assert [(row["method"], row["volumes"]) for row in csv.DictReader(file)][-1] == ("cross-validated", "3")
    assert "held this subject out" in run_cli_expect_error(
        "evaluate", high_resolution_directory, tmp_path / "other", "--methods", "bicubic", "--fold-models", models[0]
    )


def test_fine_tuning_from_cache_stays_close_to_parent(run_cli, high_resolution_directory, tmp_path, write_recipe):
    run_cli("train", high_resolution_directory, tmp_path / "cache.npz", "--pack")
    for cached, read in zip(load_corpus(tmp_path / "cache.npz"), load_corpus(high_resolution_directory), strict=True):
        assert np.array_equal(cached.load_volume().quantized_voxels, read.load_volume().quantized_voxels)
    run_cli(
        "train",
        tmp_path / "cache.npz",
        tmp_path / "m",
        write_recipe(TINY_RECIPE),
        "--steps=2",
        "--start-from=default",
        *CPU_ARGUMENTS,
    )
    tuned, parent = (load_model(name, "mlp-srgan").arrays["stem.weight"] for name in (str(tmp_path / "m"), "default"))
    assert 0 < np.abs(tuned - parent).max() < 0.01


def test_perceptual_weights_are_never_substituted(narrow_vgg, tmp_path):
    features = load_vgg_features(str(narrow_vgg))
    assert isinstance(features[-1], torch.nn.Conv2d)
    assert features(torch.zeros(1, 3, 64, 64)).shape == (1, 6, 4, 4)
    with pytest.raises(ThinSliceError, match="Cannot get the perceptual weights"):
        load_vgg_features(str(tmp_path / "missing.safetensors"))


def test_relativistic_loss_matches_formula():
    real = torch.tensor([[3.0], [1]])
    fake = torch.tensor([[0.0], [-2]])
    expected = -(torch.sigmoid(real + 1).log().mean() + (1 - torch.sigmoid(fake - 2)).log().mean()) / 2
    assert compute_relativistic_loss(real, fake) == pytest.approx(float(expected))


@pytest.mark.parametrize("name", list_shipped_recipes("networks"))
def test_shipped_recipes_load(name):
    assert load_recipe(name, Recipe, "networks").training.batch_size > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[training]\nstepz = 3", "no key training.stepz. Did you mean steps?"),
        ('[training]\nsteps = "3"', "training.steps must be a whole number"),
        ("[training]\nlearning_rate = 0,002", "line 2"),
        ("[training]\nlearning_rate = nan", "must be a number"),
        ("[training]\nbatch_size = 0", "batch_size must be between"),
        ('[network]\nkind = "unet"', "no network kind 'unet'"),
        ("[data]\nratios = [4]", "must be a list of 2"),
        ("", "It is empty"),
        ("data = 3", "data must be a table"),
    ],
)
def test_invalid_recipe_error_names_cause(run_cli_expect_error, tmp_path, write_recipe, text, message):
    assert message in run_cli_expect_error("train", tmp_path, tmp_path / "m", write_recipe(text))


def test_recipe_with_byte_order_mark_and_crlf_loads(tmp_path):
    (tmp_path / "r.toml").write_bytes('description = "Zoë"\r\n[training]\r\nsteps = 3\r\n'.encode("utf-8-sig"))
    assert load_recipe(str(tmp_path / "r.toml"), Recipe, "networks").description == "Zoë"


def test_training_rejects_thick_scans(run_cli_expect_error, thick_scan_file, tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        assert "holds no fine volume" in run_cli_expect_error("train", tmp_path, tmp_path / "m")
    assert "Left out thick.nii" in caplog.text


@pytest.mark.parametrize(
    ("kind", "blocks", "added_blocks"), [("sliding", "12", "1"), ("separable", "y1x o1o*2g", " z1x")]
)
def test_a_grown_network_starts_as_its_parent(
    run_cli,
    run_cli_expect_error,
    high_resolution_directory,
    thick_scan,
    tmp_path,
    write_recipe,
    kind,
    blocks,
    added_blocks,
):
    config = NetworkConfig(kind=kind, planes=48, channels=20, blocks=blocks)
    torch.manual_seed(0)
    parent_network = build_network(config)
    torch.nn.init.normal_(parent_network.head.weight, std=0.1)
    export_network(parent_network, config, {"description": ""}, parent_path := tmp_path / "parent")

    def build_growth_arguments(network):
        text = (
            f"[training]\nstart_from = '{parent_path}'\ngrow = true\nsteps = 1\nbatch_size = 2\nlearning_rate = 1e-9\n"
        )
        return (
            "train",
            high_resolution_directory,
            tmp_path / "m",
            write_recipe(f'{text}[network]\nkind = "{kind}"\nplanes = 48\n{network}'),
            *CPU_ARGUMENTS,
        )

    assert "To grow" in run_cli_expect_error(*build_growth_arguments(f'channels = 16\nblocks = "{blocks}"'))
    run_cli(*build_growth_arguments(f'channels = 40\nblocks = "{blocks}{added_blocks}"'))
    # Without background, because how much of it a stream covers depends on the network's depth.
    interior = thick_scan.with_voxels(thick_scan.voxels[tuple(slice(n // 3, -n // 3) for n in thick_scan.voxels.shape)])
    parent, child = (
        pipeline.upsample_volume(interior, UpsampleOptions(model=model)).volume
        for model in (parent_path, tmp_path / "m")
    )
    assert_same_in_world(parent, child)


def test_dimming_loss_charges_for_lost_contrast_and_not_for_a_uniform_offset():
    lesion = torch.zeros(1, 1, 12, 12)
    lesion[..., 5, 5] = 1
    expected = 0.25 * (1 - 1 / 144) / 144
    for offset in (0, -0.3, 0.3):
        assert compute_dimming_loss(0.25 * lesion + offset, lesion) == pytest.approx(expected, rel=1e-4)
    assert compute_dimming_loss(-0.25 * lesion, lesion) == 0


def test_invention_loss_charges_only_for_spots_without_a_nearby_counterpart():
    ground_truth = torch.ones(1, 10, 10, 10)
    ground_truth[0, 2, 2, 2] = 1.25
    bounds = compute_local_bounds(ground_truth)
    assert compute_invention_loss(ground_truth.roll(1, 2), *bounds) == 0
    assert compute_invention_loss(ground_truth.roll(4, 2), *bounds) == pytest.approx(0.2 / 1000)


@pytest.mark.parametrize("recipe_name", ["fine-tune", "default", "stored"])
def test_short_fine_tuning_applies_lesion_loss_from_first_step(
    run_cli, high_resolution_directory, tmp_path, recipe_name
):
    if recipe_name == "stored":  # whose warm-up is longer than the run
        recipe_name = Path(__file__).parents[1] / "stored" / "format-1-0.3.0" / "recipes" / "default.toml"
    model = tmp_path / "m"
    options = ["--start-from=default", "--steps=2", "--batch-size=1", "--report-seconds=0", *CPU_ARGUMENTS]
    run_cli("train", high_resolution_directory, model, "--recipe", recipe_name, *options)
    weights = load_model(str(model), "mlp-srgan").raw_card["recipe"]["loss"]
    rms, dimming, invented, loss = (read_curve(model, name)[0] for name in ("rms", "dimming", "invented", "loss"))
    assert loss > rms
    assert loss == pytest.approx(rms + weights["lesions"] * dimming + weights["invented"] * invented, rel=1e-4)


@pytest.mark.parametrize("name", ["default", "best", "sharp"])
def test_shipped_generator_was_made_by_its_committed_recipe(name):
    model = load_model(name, "mlp-srgan")
    committed_recipe = load_recipe(name, Recipe, "networks")
    assert parse_table(model.raw_card["recipe"], Recipe) == Recipe(
        data=committed_recipe.data, loss=committed_recipe.loss, training=committed_recipe.training
    )
    assert model.card.architecture == committed_recipe.network


def test_a_separable_generator_learns_from_a_teacher(run_cli, high_resolution_directory, tmp_path, write_recipe):
    text = '[network]\nkind = "separable"\nchannels = 12\nblocks = "y1x z1o"\n'
    text += "[training]\nbatch_size = 2\npatch_size = [8, 16]\n"
    model = tmp_path / "m"
    run_cli(
        "train",
        high_resolution_directory,
        model,
        write_recipe(text),
        "--steps=200",
        "--teacher=default",
        "--report-seconds=1",
        *CPU_ARGUMENTS,
    )
    assert read_curve(model, "gain")[-1] > 0.15
    assert load_model(str(model), "mlp-srgan").raw_card["recipe"]["training"]["teacher"] == "default"
