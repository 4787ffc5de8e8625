"""Synthetic scans, and assertions that compare them in world space."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import Dataset, dcmread, dcmwrite
from pydicom.dataset import FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

from thinslice.io.dicom.export import DCMWRITE_OPTIONS
from thinslice.volumes.phantom import generate_head_phantom
from thinslice.volumes.regrid import are_grids_aligned, resample_to_grid
from thinslice.volumes.volume import Volume


@cache
def make_small_head(seed=0):
    """Return a 48 x 72 x 64 crop of the phantom, with scalp, cortex, lesions and background."""
    head = generate_head_phantom(seed=seed)
    return Volume(head.voxels[80:128, 20:92, 92:156].copy(), head.origin, head.axis_vectors)


def make_axial_volume(voxels, spacing=(4.0, 1.0, 1.0)):
    return Volume(np.asarray(voxels), np.zeros(3), np.eye(3)[::-1] * np.array(spacing)[:, None])


def tilt_volume(volume):
    rotation = Rotation.from_euler("xyz", [14, -6, 9], degrees=True).as_matrix()
    return replace(volume, origin=volume.origin @ rotation, axis_vectors=volume.axis_vectors @ rotation)


def reorder_axes(volume, order, flips):
    """Return the same volume in world space, with the axes `flips` reversed and then permuted by `order`."""
    flips = tuple(flips)
    axis_vectors = volume.axis_vectors.copy()
    origin = volume.origin.copy()
    for axis in flips:
        origin += axis_vectors[axis] * (volume.voxels.shape[axis] - 1)
        axis_vectors[axis] *= -1
    voxels = np.ascontiguousarray(np.flip(volume.voxels, flips).transpose(order))
    return Volume(voxels, origin, axis_vectors[list(order)], volume.thickness)


def assert_same_in_world(first, second, tolerance=1e-4):
    """Assert that two volumes match in world space, to `tolerance` times the peak intensity."""
    assert are_grids_aligned(first.grid, second.grid)
    assert first.voxels.size == second.voxels.size
    assert (
        np.abs(resample_to_grid(second, first.grid).voxels - first.voxels).max()
        <= tolerance * np.abs(first.voxels).max()
    )


def write_dicom(volume, directory, series=1, names=None, **changes):
    """Write a classic MR series. A change may be a function of the slice's index."""
    directory.mkdir(parents=True, exist_ok=True)
    attributes = {"SeriesInstanceUID": generate_uid(), "StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"}
    attributes |= {"PatientName": "Phantom^Müller", "PatientID": "ID-4711", "SpecificCharacterSet": "ISO_IR 100"}
    attributes |= {
        "Modality": "MR",
        "SeriesNumber": series,
        "SeriesDescription": f"FLAIR {series}",
        "SliceThickness": 3,
    }
    attributes |= {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2", "PixelRepresentation": 1}
    attributes |= {"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "SOPClassUID": MRImageStorage}
    attributes |= {"PixelSpacing": volume.grid.spacing[1:].round(6).tolist()}
    attributes |= {"ImageOrientationPatient": volume.grid.directions[:0:-1].round(7).ravel().tolist()}
    paths = []
    for index, plane in enumerate(volume.voxels):
        header = Dataset()
        header.Rows, header.Columns = plane.shape
        header.SOPInstanceUID = generate_uid()
        header.ImagePositionPatient = (volume.origin + index * volume.axis_vectors[0]).round(5).tolist()
        for keyword, value in (attributes | changes).items():
            setattr(header, keyword, value(index) if callable(value) else value)
        header.add_new("PixelData", "OW", np.rint(plane).astype("<i2").tobytes())
        header.file_meta = FileMetaDataset()
        header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        paths.append(directory / (names[index] if names else f"{series}-{index:03}.dcm"))
        dcmwrite(paths[-1], header, **DCMWRITE_OPTIONS)
    return paths


def make_textured_stack(shape=(6, 32, 32), spacing=(5.0, 1.0, 1.0)):
    """Return an axial stack of a disc, with a smooth texture between about 430 and 770, on a background of zero."""
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), (0.5, 1.5, 1.5))
    rows, columns = np.indices(shape[1:]) / np.reshape(shape[1:], (2, 1, 1)) - 0.5
    disc = np.hypot(rows, columns) < 0.42
    return make_axial_volume(np.float32(np.rint(disc * (600 + 170 * np.tanh(texture / texture.std())))), spacing)


def build_item(**elements):
    item = Dataset()
    for keyword, value in elements.items():
        setattr(item, keyword, value)
    return item


def write_enhanced_dicom(volume, path, **changes):
    """Write `volume` as one Enhanced MR file, with the patient and study of `write_dicom`."""
    with TemporaryDirectory() as directory:
        slices = [dcmread(slice_path) for slice_path in write_dicom(volume, Path(directory))]
    frame_groups = [
        build_item(
            PlanePositionSequence=[build_item(ImagePositionPatient=image.ImagePositionPatient)],
            PlaneOrientationSequence=[build_item(ImageOrientationPatient=image.ImageOrientationPatient)],
            PixelMeasuresSequence=[build_item(PixelSpacing=image.PixelSpacing, SliceThickness=image.SliceThickness)],
            MREchoSequence=[build_item(EffectiveEchoTime=90)],
        )
        for image in slices
    ]
    header = slices[0]
    header.PixelData = b"".join(image.PixelData for image in slices)
    del header.ImagePositionPatient, header.ImageOrientationPatient, header.PixelSpacing, header.SliceThickness
    header.SOPClassUID = header.file_meta.MediaStorageSOPClassUID = EnhancedMRImageStorage
    header.update(build_item(NumberOfFrames=len(slices), PerFrameFunctionalGroupsSequence=frame_groups))
    header.update(build_item(**changes))
    dcmwrite(path, header, **DCMWRITE_OPTIONS)
