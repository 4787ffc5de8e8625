"""Fusion and alignment refuse a mirrored stack, another contrast and a false optimum, from the images alone."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import make_axial_volume
from scipy import ndimage
from scipy.spatial.transform import Rotation

from thinslice import ThinSliceError, pipeline
from thinslice.errors import FusionError
from thinslice.io.files import read_volume
from thinslice.pipeline.alignment import align_volumes
from thinslice.settings import UpsampleOptions
from thinslice.volumes.rigid_transform import RigidTransform
from thinslice.volumes.simulation import simulate_thick_slices
from thinslice.volumes.slice_model import SliceModel
from thinslice.volumes.volume import NiftiTransforms, Volume, VolumeMetadata

OFFSETS_MM = 1.5 * (np.moveaxis(np.indices((42, 42, 42)), 0, -1) - 20.5)
INSIDE = np.linalg.norm(OFFSETS_MM / [27, 29, 27], axis=-1) < 1


def make_texture(seed=0):
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=INSIDE.shape), 1.5)
    return 170 * np.tanh(texture / texture.std())


def make_anatomy(texture):
    return make_axial_volume(np.float32(ndimage.gaussian_filter(INSIDE * (600 + texture), 0.5)), (1.5, 1.5, 1.5))


def make_symmetric_anatomy(lesion_intensity):
    texture = make_texture()
    texture[..., 21:] = texture[..., 20::-1]
    return make_anatomy(texture + lesion_intensity * (np.linalg.norm(OFFSETS_MM - [5, 5, 10], axis=-1) < 3))


def simulate_stack(volume, plane):
    return simulate_thick_slices(volume, SliceModel(4.5, 4.5), plane, 0.01)


def mirror_volume(volume):
    return volume.with_voxels(np.flip(volume.voxels, np.abs(volume.grid.directions[:, 0]).argmax()))


def fuse_stack(scan, stack):
    return pipeline.upsample_volume(scan, UpsampleOptions("bspline"), stacks=[("other", stack)])


def rotate_header(volume, rotation_vector_degrees):
    rotation = Rotation.from_rotvec(rotation_vector_degrees, degrees=True).as_matrix()
    return RigidTransform.from_center(volume.grid.center, rotation, np.zeros(3)).apply_to_volume(volume)


ANATOMY = make_anatomy(make_texture())
SCAN = simulate_stack(ANATOMY, "axial")
SLAB = SCAN.crop_to_bbox(np.s_[5:9, 0:42, 0:42])


def test_stack_that_is_mirrored_but_for_one_lesion_is_refused():
    anatomy = make_symmetric_anatomy(500)
    scan, stack = (simulate_stack(anatomy, plane) for plane in ("axial", "coronal"))
    with pytest.raises(FusionError, match="mirror image fits better") as raised:
        fuse_stack(scan, mirror_volume(stack))
    assert raised.value.stack_name == "other"
    assert fuse_stack(scan, stack).volume.provenance.fused == 1


def test_exactly_symmetric_anatomy_is_fused():
    anatomy = make_symmetric_anatomy(0)
    assert fuse_stack(*(simulate_stack(anatomy, plane) for plane in ("axial", "coronal"))).volume.provenance.fused == 1


def test_contrast_that_is_inverted_in_one_tissue_is_refused():
    other = make_anatomy(make_texture() * np.where(OFFSETS_MM[..., 1] > 9, -1, 1))
    with pytest.raises(FusionError, match=r"inverted .* another contrast"):
        fuse_stack(SCAN, simulate_stack(other, "coronal"))


def test_stack_beyond_the_float32_range_is_refused():
    stack = simulate_stack(ANATOMY, "coronal")
    with pytest.raises(FusionError, match="voxel values reach"):
        fuse_stack(SCAN, stack.with_voxels(stack.voxels.astype(float) * 1e36))


def test_slab_rotated_by_60_degrees_is_aligned():
    transform, _ = align_volumes(rotate_header(SLAB, [0, 0, 60]), ANATOMY)
    assert transform.rotation_degrees == pytest.approx(60, abs=1)


@settings(max_examples=4)
@given(st.tuples(*[st.integers(-100, 100)] * 3).filter(any))
def test_alignment_is_right_or_refused(rotation_vector_degrees):
    rotated = rotate_header(SLAB, rotation_vector_degrees)
    try:
        aligned = align_volumes(rotated, ANATOMY)[0].apply_to_volume(rotated)
    except ThinSliceError as error:
        assert "cannot be aligned" in str(error)
    else:
        assert np.linalg.norm(aligned.origin - SLAB.origin) < 1.5


def test_alignment_refuses_a_mirrored_scan():
    anatomy = make_symmetric_anatomy(500)
    with pytest.raises(ThinSliceError, match="mirror image fits better"):
        align_volumes(mirror_volume(simulate_stack(anatomy, "axial")), anatomy)


def test_another_anatomy_is_refused_unless_it_is_a_template():
    other = make_anatomy(0.2 * make_texture(1))
    with pytest.raises(ThinSliceError, match="same person"):
        align_volumes(SCAN, other)
    transform, _ = align_volumes(SCAN, replace(other, header=VolumeMetadata(forms=NiftiTransforms(4, 4))))
    assert transform.compute_translation_mm(SCAN.grid) < 2


@pytest.mark.parametrize(
    ("scan_name", "stack_name", "is_mirrored", "cause"),
    [
        ("clinical/ubermuda_flair", "formats/sagittal_oblique_t1", False, "another contrast"),
        ("stacks/prostate_ax", "stacks/prostate_cor", True, "mirror image"),
    ],
)
def test_real_wrong_pair_is_refused(real_data_directory, scan_name, stack_name, is_mirrored, cause):
    scan, stack = (read_volume(real_data_directory / f"{name}.nii.gz") for name in (scan_name, stack_name))
    stack = Volume(stack.voxels, stack.origin, stack.axis_vectors)
    with pytest.raises(FusionError, match=cause):
        fuse_stack(scan, mirror_volume(stack) if is_mirrored else stack)
