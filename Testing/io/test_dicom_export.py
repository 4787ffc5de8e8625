"""The header of an exported series: identification, window, inherited attributes and character set."""

import logging
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from scans import build_item, make_textured_stack, write_dicom, write_enhanced_dicom

import thinslice
from thinslice.io.dicom.series_identification import (
    build_description_prefix,
    compute_series_number,
    encode_series_description,
)
from thinslice.io.files import read_volume
from thinslice.settings import METHODS, PLANES
from thinslice.volumes.provenance import Provenance

SCAN = make_textured_stack()


@pytest.fixture
def export_series(run_cli):
    """Return a function that exports the scan at a path, and returns the header of the first file."""

    def export(source, *options):
        output_directory = Path(tempfile.mkdtemp(dir=source.parent))
        run_cli("upsample", source, output_directory / "out", "--dicom", "--method=linear", "--factor=2", *options)
        return pydicom.dcmread(output_directory / "out" / "0001.dcm")

    return export


def set_raw_element(paths, keyword, vr, value):
    value += b" " * (len(value) % 2)
    for path in paths:
        dataset = pydicom.dcmread(path)
        dataset[Tag(keyword)] = RawDataElement(Tag(keyword), vr, len(value), value, 0, False, True)
        dataset.save_as(path)


def assert_distinct_in_list(headers):
    assert len({header.SeriesNumber for header in headers}) == len(headers)
    assert len({header.SeriesDescription[:32] for header in headers}) == len(headers)


def test_window_is_that_of_the_middle_slice(tmp_path, export_series):
    widths = [120, 900, 900, 900, 900, 120]
    write_dicom(SCAN, tmp_path / "in", WindowCenter=lambda index: widths[index] // 2, WindowWidth=widths.__getitem__)
    header = export_series(tmp_path / "in")
    assert (header.WindowCenter, header.WindowWidth) == (450, 900)


@pytest.mark.parametrize(
    ("slope", "window"),
    [
        (1, {}),
        (1, {"WindowCenter": 60, "WindowWidth": 120}),
        (1, {"WindowCenter": 9000, "WindowWidth": 18000}),
        (0.001, {}),
    ],
    ids=["missing", "saturated", "dark", "narrower than 1"],
)
def test_unusable_window_is_computed_from_the_result(tmp_path, export_series, slope, window):
    write_dicom(SCAN, tmp_path / "in", RescaleSlope=slope, RescaleIntercept=0, **window)
    header = export_series(tmp_path / "in")
    brightness = 0.5 + (slope * SCAN.voxels[SCAN.voxels > 300] - header.WindowCenter) / header.WindowWidth
    assert np.mean(brightness > 1) < 0.03
    assert 0.5 < np.median(brightness) < 0.9
    assert header.get("VOILUTFunction") == (None if slope == 1 else "LINEAR_EXACT")


def test_real_series_with_per_slice_windows_is_not_saturated(real_data_directory, run_cli, tmp_path):
    source = real_data_directory / "clinical" / "dicom_siemens_t1_sag"
    run_cli("upsample", source, tmp_path / "out", "--dicom", "--method=linear", "--factor=1.5")
    header = pydicom.dcmread(tmp_path / "out" / "0001.dcm")
    voxels = read_volume(source).voxels
    assert np.mean(voxels[voxels > voxels.mean()] > header.WindowCenter + header.WindowWidth / 2) < 0.025


def test_echoes_contrasts_and_congruent_numbers_are_distinct(tmp_path, export_series):
    source = tmp_path / "in"
    for echo_time in (11, 92):
        write_dicom(SCAN, source / f"echo{echo_time}", series=3, SeriesInstanceUID="1.5", EchoTime=echo_time)
    for number, phase in ((301, "PRE"), (1301, "POST")):
        write_dicom(SCAN, source, series=number, SeriesDescription=f"AX T1 FSE BRAIN {phase}")
    headers = [export_series(source, f"--series={name}") for name in ("3_e1", "3_e2", "301", "1301")]
    assert_distinct_in_list(headers)
    assert [header.SeriesNumber for header in headers[2:]] == [9301501, 91301501]
    assert headers[3].SeriesDescription == "Est 1301 AX 2.5mm linear: AX T1 FSE BRAIN POST"
    rows = thinslice.batch(source, tmp_path / "batch", "linear", factor=2, format="dicom")
    batch_headers = [pydicom.dcmread(tmp_path / "batch" / row["output"] / "0001.dcm") for row in rows]
    assert sorted(header.SeriesNumber for header in batch_headers) == sorted(header.SeriesNumber for header in headers)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 3, 301, 1301, 101301, 2**31 - 1]),
            st.sampled_from(["", "_e1", "_e2", "_e2_ph", ".2"]),
            st.sampled_from(list(METHODS)),
            st.sampled_from(["default", "best", "sharp"]),
            st.booleans(),
            st.integers(0, 2),
            st.sampled_from(PLANES),
        ),
        min_size=8,
        max_size=30,
        unique=True,
    )
)
def test_different_exports_have_different_numbers_and_prefixes(exports):
    numbers, prefixes = set(), set()
    for number, suffix, method, model, adapted, fused, plane in exports:
        provenance = Provenance("upsampled", method, model, adapted, fused=fused)
        numbers.add(compute_series_number(provenance, plane, number, f"{number}{suffix}"))
        prefixes.add(build_description_prefix(provenance, plane, 0.75, f"{number}{suffix}"))
    assert len(numbers) == len(prefixes) == len(exports)
    assert max(numbers) < 2**31
    assert max(map(len, prefixes)) <= 32


@given(st.text(max_size=64), st.sampled_from([[], ["ISO_IR 100"], ["ISO_IR 192"], ["", "ISO 2022 IR 87"]]))
def test_description_fits_64_bytes_in_any_character_set(source_description, character_set):
    encoded = encode_series_description("Est 5 AX 1mm linear", source_description, character_set)
    assert encoded.startswith(b"Est 5 AX 1mm linear")
    assert len(encoded) <= 64


def test_missing_uids_are_generated_once_and_flags_are_kept(tmp_path, export_series):
    kept = {"PatientSpeciesDescription": "Mus musculus", "ClinicalTrialSubjectID": "S-17", "ClinicalTrialSiteID": ""}
    write_dicom(
        SCAN,
        tmp_path / "in",
        StudyInstanceUID="",
        FrameOfReferenceUID="",
        LossyImageCompression=lambda index: "01" if index == 5 else "00",
        BurnedInAnnotation=lambda index: "YES" if index == 0 else "NO",
        **kept,
    )
    first, second = export_series(tmp_path / "in"), export_series(tmp_path / "in", "--reformat=coronal")
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        assert first[keyword].value.is_valid
        assert first[keyword] == second[keyword]
    assert (first.LossyImageCompression, first.BurnedInAnnotation) == ("01", "YES")
    assert {keyword: first.get(keyword) for keyword in kept} == kept


def test_enhanced_source_keeps_its_pulse_sequence_and_agent(tmp_path, export_series):
    shared = build_item(
        MRModifierSequence=[build_item(InversionRecovery="YES", InversionTimes=[2500.0])],
        MRTimingAndRelatedParametersSequence=[build_item(RepetitionTime=9000, EchoTrainLength=16, FlipAngle=150)],
    )
    write_enhanced_dicom(
        SCAN,
        tmp_path / "in.dcm",
        SharedFunctionalGroupsSequence=[shared],
        EchoPulseSequence="SPIN",
        SegmentedKSpaceTraversal="PARTIAL",
        SpectrallySelectedSuppression="FAT",
        ContrastBolusAgentSequence=[build_item(CodeMeaning="Gadolinium")],
    )
    header = export_series(tmp_path / "in.dcm")
    assert (header.ScanningSequence, header.SequenceVariant, header.ScanOptions) == (["SE", "IR"], "SK", "FS")
    assert (header.EchoTime, header.InversionTime, header.RepetitionTime) == (90, 2500, 9000)
    assert (header.EchoTrainLength, header.FlipAngle, header.ContrastBolusAgent) == (16, 150, "Gadolinium")


def test_thinslice_is_the_manufacturer_and_the_scanner_contributes(tmp_path, export_series):
    write_dicom(SCAN, tmp_path / "in", Manufacturer="ACME", ManufacturerModelName="Magnet 3")
    header = export_series(tmp_path / "in")
    scanner, processor = header.ContributingEquipmentSequence
    assert header.Manufacturer == header.ManufacturerModelName == processor.Manufacturer == "ThinSlice"
    assert (scanner.Manufacturer, scanner.ManufacturerModelName) == ("ACME", "Magnet 3")
    assert scanner.PurposeOfReferenceCodeSequence[0].CodeValue == "109101"
    assert read_volume(Path(header.filename).parent).provenance.method == "linear"


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Jörg".encode("latin-1")),
        ("ISO_IR 144", "Иванов^Иван".encode("iso8859-5")),
        ("ISO_IR 192", "Müller^Jörg".encode("latin-1")),  # mislabelled, so it cannot be decoded
        (["", "ISO 2022 IR 87"], b"Yamada^Tarou=" + "山田".encode("iso2022_jp")),
        (None, "Müller^Jörg".encode()),
    ],
    ids=["Latin-1", "Cyrillic", "invalid UTF-8", "ISO 2022", "undeclared"],
)
@pytest.mark.filterwarnings("ignore:Failed to decode")
def test_character_set_and_bytes_of_the_name_are_kept(tmp_path, export_series, character_set, name):
    paths = write_dicom(SCAN, tmp_path / "in", SpecificCharacterSet=character_set, PatientName="")
    set_raw_element(paths, "PatientName", "PN", name)
    header = export_series(tmp_path / "in")
    assert header.get_item("PatientName").value.rstrip() == name
    assert (header.get("SpecificCharacterSet") or None) == character_set


@pytest.mark.parametrize(
    ("keyword", "vr", "stored", "expected"),
    [
        ("PatientWeight", "DS", b"ANONYMIZED", None),
        ("PatientWeight", "DS", b"71,5", 71.5),
        ("PatientBirthDate", "DA", b"1950-01-31", "19500131"),
        ("PatientBirthDate", "DA", b"31/01/1950", ""),
        ("StudyTime", "TM", b"ANONYMIZED", ""),
        ("PatientAge", "AS", b"77 years", None),
        ("EchoTrainLength", "IS", b"ANONYMIZED", None),
        ("TriggerTime", "DS", b"ANONYMIZED", None),
    ],
)
def test_invalid_value_is_normalized_or_omitted_and_never_logged(
    tmp_path, export_series, caplog, recwarn, keyword, vr, stored, expected
):
    set_raw_element(write_dicom(SCAN, tmp_path / "in"), keyword, vr, stored)
    with caplog.at_level(logging.INFO):
        assert export_series(tmp_path / "in").get(keyword) == expected
    assert stored.decode() not in caplog.text + "".join(str(warning.message) for warning in recwarn)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dciodvfy, from dicom3tools, is not installed")
def test_export_of_a_sparse_header_has_no_dciodvfy_error(tmp_path, export_series):
    write_dicom(replace(SCAN, voxels=SCAN.voxels // 8), tmp_path / "in", StudyInstanceUID="", FrameOfReferenceUID="")
    path = export_series(tmp_path / "in").filename
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace", check=False).stderr
    assert "MRImage" in report
    assert [line for line in report.splitlines() if line.startswith("Error")] == []
