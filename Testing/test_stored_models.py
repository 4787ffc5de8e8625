"""Models, recipes and training state that release 0.3.0 stored still load, and new files keep their keys."""

import json
import tomllib
from pathlib import Path

import nibabel
import numpy as np
import pytest
from stored_release import (
    assert_contains_items,
    assert_contains_names,
    enter_release_copy,
    flatten_json,
    read_array_shapes,
    read_card,
    read_csv_rows,
    read_json,
    read_snapshot,
    run_command_line,
)

VOXEL_TOLERANCE = 0.5  # about 0.1% of the foreground intensity
PUBLISHED_ARRAY_SHAPES = read_snapshot("published-arrays")


@pytest.fixture(autouse=True)
def release_copy(tmp_path, monkeypatch):
    enter_release_copy(tmp_path, monkeypatch)


def assert_same_model_format(model_path, stored_path):
    card, stored_card = read_card(model_path), read_card(stored_path)
    stored_card.get("recipe", {}).get("training", {}).pop("echoes", None)
    assert_contains_names(flatten_json(card), flatten_json(stored_card))
    assert_contains_items(card["architecture"], stored_card["architecture"])
    assert_contains_names(read_array_shapes(model_path), read_array_shapes(stored_path))


@pytest.mark.parametrize(
    ("result_name", "subcommand", "options"),
    [
        ("sliding", "upsample", "--model models/sliding.thinslice --device=cpu"),
        ("compact", "upsample", "--model models/compact.thinslice --device=cpu"),
        ("two-views", "upsample", "--model models/two-views.thinslice --device=cpu --factor=2"),
        *(
            (profile, "upsample", f"--model models/sliding.thinslice --device=cpu --factor=2 --profile={profile}")
            for profile in ("gaussian", "flat-top", "bicubic", "fourier")
        ),
        ("dictionary-unrolled", "upsample", "--method dictionary:models/dictionary.thinslice --solver=unrolled"),
        ("dictionary-lasso", "upsample", "--method dictionary:models/dictionary.thinslice --solver=lasso"),
        ("in-plane", "dictionary enlarge", "--model models/in-plane.thinslice"),
    ],
)
def test_stored_model_reproduces_stored_voxels(result_name, subcommand, options, monkeypatch):
    monkeypatch.setattr("thinslice.pipeline.preprocessing.compress_undershoot", lambda *_: None)  # no part of a model
    run_command_line(f"{subcommand} scan.nii.gz output.nii {options}")
    actual, expected = nibabel.load("output.nii"), nibabel.load(f"results/{result_name}.nii.gz")
    np.testing.assert_allclose(actual.affine, expected.affine, atol=1e-5)
    np.testing.assert_allclose(actual.get_fdata(), expected.get_fdata(), rtol=0, atol=VOXEL_TOLERANCE)


@pytest.mark.parametrize("name", ["sliding", "compact", "dictionary", "in-plane"])
def test_models_command_prints_stored_card(name):
    path = f"models/{name}.thinslice"
    assert_contains_items(json.loads(run_command_line(f"models {path}")), read_card(path))


@pytest.mark.parametrize("kind", ["sliding", "compact"])
def test_fine_tuned_model_keeps_card_keys_and_state_dict_names(kind):
    stored_path = f"models/{kind}.thinslice"
    run_command_line(
        f"train cache.npz new.thinslice --recipe recipes/{kind}.toml --start-from {stored_path} --steps=1 --workers=0"
    )
    assert_same_model_format("new.thinslice", stored_path)
    assert read_array_shapes("new.thinslice") == read_array_shapes(stored_path)


@pytest.mark.parametrize("kind", PUBLISHED_ARRAY_SHAPES)
def test_published_network_keeps_state_dict_names_and_shapes(kind):
    run_command_line(f"train cache.npz new.thinslice --recipe recipes/published.toml --network {kind} --workers=0")
    assert read_array_shapes("new.thinslice") == PUBLISHED_ARRAY_SHAPES[kind]["arrays"]
    assert_contains_items(read_card("new.thinslice"), PUBLISHED_ARRAY_SHAPES[kind]["card"])


@pytest.mark.parametrize(("recipe_name", "model_name"), [("dictionary", "dictionary"), ("search", "in-plane")])
def test_dictionary_from_stored_recipe_keeps_card_keys_and_array_names(recipe_name, model_name):
    run_command_line(f"dictionary train fine new.thinslice --recipe recipes/{recipe_name}.toml")
    assert_same_model_format("new.thinslice", f"models/{model_name}.thinslice")


@pytest.mark.parametrize("name", ["default", "best", "gpu", "sharp", "paper"])
def test_copy_of_shipped_recipe_is_accepted(name):
    run_command_line(f"train fine new.npz --pack --recipe recipes/{name}.toml")


def test_copy_of_default_recipe_trains_with_a_teacher():
    run_command_line(
        "train cache.npz new.thinslice --recipe recipes/default.toml --teacher models/compact.thinslice"
        " --steps=1 --workers=0"
    )
    assert_contains_items(read_card("new.thinslice")["architecture"], {"kind": "sliding", "blocks": "12121"})


def test_every_recipe_key_is_accepted_and_written_to_the_card():
    run_command_line("train cache.npz new.thinslice --recipe recipes/every-key.toml --workers=0")
    recipe = tomllib.loads(Path("recipes/every-key.toml").read_text())
    del recipe["training"]["echoes"]  # accepted, and without effect
    expected = {key: recipe[key] for key in ("description", "licence", "credit")}
    expected["recipe"] = {key: recipe[key] for key in ("data", "loss", "training")}
    fixed_factor_keys = ("depth", "factor", "size")
    expected["architecture"] = {key: value for key, value in recipe["network"].items() if key not in fixed_factor_keys}
    assert_contains_items(read_card("new.thinslice"), expected)


def test_new_training_cache_keeps_its_keys():
    run_command_line("train fine new.npz --pack")
    with np.load("new.npz") as actual, np.load("cache.npz") as expected:
        assert_contains_names(actual, expected)
        for entry, stored_entry in zip(*(json.loads(str(cache["index"])) for cache in (actual, expected)), strict=True):
            assert_contains_names(entry, stored_entry)
            assert entry["name"] == stored_entry["name"]


def test_checkpoint_with_echoes_resumes_at_its_step_and_finishes(caplog):
    run_command_line("train cache.npz run/echoes.thinslice --recipe recipes/echoes.toml --workers=0")
    assert "Resuming at step 3" in caplog.text
    assert read_card("run/echoes.thinslice")["recipe"]["training"]["steps"] == 6
    assert not Path("run/echoes.thinslice.checkpoint").exists()
    run_command_line("upsample scan.nii.gz output.nii --model run/echoes.thinslice --device=cpu")


def test_dictionary_search_resumes_without_repeating_stored_trials():
    state = read_json("search/progress.json")
    sentinel_scores = [1.0, 2.0]
    for scores, sentinel in zip(state["scores"].values(), sentinel_scores, strict=True):
        scores["psnr"] = sentinel
    Path("search/progress.json").write_text(json.dumps(state))

    run_command_line(
        "dictionary search fine search --recipe recipes/search.toml"
        " --balances 0.1 0.2 --overlaps 1 2 --patch-sizes 3 --sample-counts 200 --random-groups 0"
    )

    rows = read_csv_rows("search/results.csv")
    assert [float(row["psnr"]) for row in rows[:2]] == sentinel_scores
    assert_contains_names(rows[0], ["sweep", "balance", "overlap", "patch_size", "samples", "psnr"])
    assert_contains_names(read_json("search/progress.json"), ["identity", "scores"])
    assert_contains_names((path.name for path in Path("search").iterdir()), ["curves.png", "best.thinslice"])
