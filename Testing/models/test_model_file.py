"""Valid and corrupt model files."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinslice import ThinSliceError, pipeline
from thinslice.methods.method import list_learned_methods
from thinslice.models.model_file import list_shipped_models, load_model
from thinslice.settings import UpsampleOptions
from thinslice.volumes.intensity import IntensityNormalizer, estimate_foreground_scale
from thinslice.volumes.phantom import generate_head_phantom

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
INVALID_VALUES = st.one_of(
    st.none(), st.integers(-3, 10**12), st.floats(), st.text(max_size=3), st.lists(st.integers(-1, 5), max_size=3)
)


@pytest.fixture(scope="module")
def tiny_scan(thick_scan):
    return thick_scan.with_voxels(thick_scan.voxels[:5, :12, :12])


def copy_with_edited_card(source, target, edit_card):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        card = json.loads(old.read("card.json"))
        edit_card(card)
        for name in old.namelist():
            new.writestr(name, json.dumps(card) if name == "card.json" else old.read(name))
    return target


def assert_runs_or_error_names_file(scan, method, path):
    try:
        assert np.isfinite(pipeline.upsample_volume(scan, UpsampleOptions(method, path)).volume.voxels).all()
    except ThinSliceError as error:
        assert path.stem in str(error)


@pytest.mark.parametrize("method", list_learned_methods())
def test_format_1_models_reproduce_stored_voxels(method, monkeypatch):
    """Never regenerate these files: they represent the models that users have stored."""
    stored = np.load(STORED_DIRECTORY / "format-1.npz")
    scan = generate_head_phantom(8).with_voxels(stored["scan"])
    options = UpsampleOptions(
        method, STORED_DIRECTORY / f"format-1-{method}.thinslice", axis="k", factor=3, thickness=8
    )
    monkeypatch.setattr("thinslice.pipeline.preprocessing.compress_undershoot", lambda *_: None)  # no part of a model
    # The voxels were stored when normalization assumed a background of zero. Estimating the background changes them by
    # up to a thousandth of the foreground intensity, so the strict comparison uses the original normalization.
    assert np.allclose(pipeline.upsample_volume(scan, options).volume.voxels, stored[method], atol=0.5)
    normalizer = IntensityNormalizer(0, estimate_foreground_scale(scan.voxels), has_background=False)
    monkeypatch.setattr(IntensityNormalizer, "from_voxels", lambda voxels: normalizer)
    assert np.allclose(pipeline.upsample_volume(scan, options).volume.voxels, stored[method], atol=0.05)


@pytest.mark.parametrize("method", list_learned_methods())
@given(position=st.floats(0, 1, exclude_max=True), truncate=st.booleans(), byte=st.integers(1, 255))
def test_corrupt_bytes_run_or_raise_error_naming_file(tmp_path_factory, tiny_scan, method, position, truncate, byte):
    content = bytearray((STORED_DIRECTORY / f"format-1-{method}.thinslice").read_bytes())
    content[int(position * len(content))] ^= byte
    (path := tmp_path_factory.mktemp("model") / "broken.thinslice").write_bytes(
        content[: int(position * len(content))] if truncate else content
    )
    assert_runs_or_error_names_file(tiny_scan, method, path)


@pytest.mark.parametrize("method", list_learned_methods())
@given(data=st.data(), invalid_value=INVALID_VALUES, section=st.sampled_from([None, "input", "architecture", "range"]))
def test_corrupt_card_runs_or_raises_error_naming_file(
    tmp_path_factory, tiny_scan, method, data, invalid_value, section
):
    def edit_card(card):
        table = card[section] if section else card
        table[data.draw(st.sampled_from(sorted(table)))] = invalid_value

    path = copy_with_edited_card(
        STORED_DIRECTORY / f"format-1-{method}.thinslice",
        tmp_path_factory.mktemp("model") / "broken.thinslice",
        edit_card,
    )
    assert_runs_or_error_names_file(tiny_scan, method, path)


def test_newer_invalid_missing_and_mismatched_models_are_rejected(tmp_path, run_cli_expect_error, thick_scan_file):
    def get_error_message(model, *arguments):
        return run_cli_expect_error("upsample", thick_scan_file, tmp_path / "out.nii", "--model", model, *arguments)

    dictionary = STORED_DIRECTORY / "format-1-dictionary.thinslice"
    assert "newer ThinSlice" in get_error_message(
        copy_with_edited_card(dictionary, tmp_path / "new", lambda card: card.update(format=99))
    )
    assert "Not a ThinSlice model" in get_error_message(thick_scan_file)
    assert "for the method dictionary" in get_error_message(dictionary)
    assert "No such model: bets" in get_error_message("bets")
    assert "for another task" in get_error_message("paper-x2", "--method=dictionary")


@pytest.mark.parametrize("name", list_shipped_models("mlp-srgan"))
def test_shipped_graphs_use_ir_version_and_opset_of_oldest_onnxruntime(name):
    import onnx

    graph = onnx.load_from_string(load_model(name, "mlp-srgan").graph)
    assert graph.ir_version == 8
    assert [(opset.domain, opset.version) for opset in graph.opset_import] == [("", 17)]
    onnx.checker.check_model(graph)  # every operator exists in that opset
