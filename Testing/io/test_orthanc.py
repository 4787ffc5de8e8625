"""Debian's Orthanc files an exported series under its source's patient and study.

Orthanc 1.10 has no option for a bind address: its HTTP and DICOM servers would listen on every interface. Both are
disabled, and a Lua script calls the same REST API inside the process.
"""

import json
import shutil
import subprocess

import pytest
from scans import make_textured_stack, write_dicom, write_enhanced_dicom

ORTHANC = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
TIMEOUT_SECONDS = 120
SCRIPT = """
local function write_response(name, uri)
  local file = assert(io.open(name, 'wb'))
  file:write(RestApiGet(uri))
  file:close()
end

local function store_files()
  for path in io.lines('files.txt') do
    local file = assert(io.open(path, 'rb'))
    assert(RestApiPost('/instances', file:read('a')), path)
    file:close()
  end
  write_response('studies.json', '/studies?expand')
  write_response('series.json', '/series?expand')
end

function Initialize()
  print(pcall(store_files))
  RestApiPost('/tools/shutdown', '')
end
"""

pytestmark = pytest.mark.skipif(not ORTHANC, reason="Orthanc is not installed")


def store_in_orthanc(paths, directory):
    """Store the DICOM files `paths` in a new archive in `directory`, and return its studies and series."""
    configuration = {
        "StorageDirectory": str(directory / "storage"),
        "IndexDirectory": str(directory / "storage"),
        "HttpServerEnabled": False,
        "DicomServerEnabled": False,
        "SyncStorageArea": False,
        "LuaScripts": [str(directory / "store.lua")],
    }
    (directory / "orthanc.json").write_text(json.dumps(configuration))
    (directory / "store.lua").write_text(SCRIPT)
    (directory / "files.txt").write_text("".join(f"{path}\n" for path in paths))
    process = subprocess.run(
        [ORTHANC, "orthanc.json"], cwd=directory, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    assert (directory / "series.json").exists(), process.stderr
    return [json.loads((directory / f"{name}.json").read_bytes()) for name in ("studies", "series")]


def test_orthanc_stores_exports_of_classic_and_enhanced_sources_in_their_studies(tmp_path, run_cli):
    scan = make_textured_stack()
    write_dicom(scan, tmp_path / "classic", series=5)
    write_enhanced_dicom(scan, tmp_path / "enhanced.dcm", SeriesNumber=7, PatientID="ID-2", StudyInstanceUID="1.2.9")
    for source in ("classic", "enhanced.dcm"):
        run_cli(
            "upsample", tmp_path / source, tmp_path / f"thin-{source[0]}", "--dicom", "--method=linear", "--factor=2"
        )
    studies, all_series = store_in_orthanc(sorted(tmp_path.rglob("*.dcm")), tmp_path)
    contents = {
        (study["PatientMainDicomTags"]["PatientID"], study["MainDicomTags"]["StudyInstanceUID"]): {
            series["MainDicomTags"]["SeriesNumber"]: len(series["Instances"])
            for series in all_series
            if series["ParentStudy"] == study["ID"]
        }
        for study in studies
    }
    assert len(studies) == 2
    assert contents == {("ID-4711", "1.2.3"): {"5": 6, "9005501": 12}, ("ID-2", "1.2.9"): {"7": 1, "9007501": 12}}
    assert {study["PatientMainDicomTags"]["PatientName"] for study in studies} == {"Phantom^Müller"}
