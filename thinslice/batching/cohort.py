"""The cohort columns of the batch table: participant, session, site, scanner and those of participants.tsv."""

import json
import logging
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ThinSliceError
from ..io import bids
from ..io.discovery import DiscoveredScan
from ..io.tabular import read_table
from ..quality.columns import COLUMNS

_log = logging.getLogger(__name__)
STATUS_COLUMNS = ("scan", "status", "output", "message")
COHORT_COLUMNS = ("participant_id", "session_id", "site", "scanner")
RUN_COLUMNS = ("method", "paired_with", "seconds", "device")
_OTHER_BATCH_COLUMNS = re.compile(r"attention|picture|label_-?\d+_(before|after)_ml")
_EQUIPMENT_KEYS = ("InstitutionName", "Manufacturer", "ManufacturersModelName", "MagneticFieldStrength")
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def is_batch_column(key: str) -> bool:
    """Return whether the column `key` is the batch's own, and not one of participants.tsv."""
    is_listed = key in (*STATUS_COLUMNS, *COHORT_COLUMNS, *RUN_COLUMNS) or key.partition(" ")[0] in COLUMNS
    return is_listed or bool(_OTHER_BATCH_COLUMNS.fullmatch(key))


def read_equipment(scan: DiscoveredScan) -> tuple[str, str]:
    """Return the site and the scanner that the header or sidecars of `scan` state, each "" if unknown."""
    values: list[Any]
    if scan.stack:
        from ..io.dicom.frames import get_element_value  # pydicom is slow to import

        header = scan.stack.first_frame.header
        try:
            values = [
                get_element_value(header, key.replace("Manufacturers", "Manufacturer")) for key in _EQUIPMENT_KEYS
            ]
        except ValueError:
            return "", ""
    else:
        metadata = bids.read_sidecar_metadata(scan.path)
        values = [metadata.get(key) for key in _EQUIPMENT_KEYS]
    site, manufacturer, model = (value.strip() if isinstance(value, str) else "" for value in values[:3])
    field_strength = f"{round(values[3], 2):g} T" if isinstance(values[3], int | float) and values[3] > 0 else ""
    return site, " ".join(filter(None, (manufacturer, model, field_strength)))


def read_optional_table(path: Path, key_column: str) -> list[dict[str, str]]:
    """Return the rows of `path`, or none if it is absent. One that is unreadable or lacks `key_column` is logged."""
    try:
        rows = read_table(path) if path.exists() else []
    except ThinSliceError as error:
        _log.warning("%s", error.message)
        return []
    if rows and key_column not in rows[0]:
        _log.warning("%s is ignored: it has no tab-separated column %s.", path, key_column)
        return []
    return rows


def read_sessions_table(root: Path, subject: str) -> dict[str, dict[str, str]]:
    """Return the rows of the sessions.tsv of the label `subject` in the data set `root`, by session label."""
    rows = read_optional_table(root / f"sub-{subject}" / f"sub-{subject}_sessions.tsv", "session_id")
    return {row["session_id"].removeprefix("ses-"): row for row in rows}


@dataclass(frozen=True)
class Cohort:
    """The participants.tsv of the input directory `root`, as rows by participant label."""

    root: Path
    participants: dict[str, list[dict[str, str]]]

    @classmethod
    def from_directory(cls, root: Path) -> "Cohort":
        """Read the participants.tsv in `root`, if there is one."""
        participants = defaultdict(list)
        for row in read_optional_table(root / "participants.tsv", "participant_id"):
            if label := row["participant_id"].removeprefix("sub-"):
                participants[label].append({_rename_column(key): cell for key, cell in row.items()})
        return cls(root, dict(participants))

    def describe_scan(self, scan_name: str) -> dict[str, Any]:
        """Return the cohort columns of the scan whose path relative to `root` is `scan_name`.

        Without BIDS entities, its participant is the one that names a directory or starts the file name.
        """
        entities = bids.parse_entities(scan_name) if scan_name else {}
        *directories, filename = re.sub(r" series-[^/]*$", "", scan_name).split("/")
        candidates = (part.removeprefix("sub-") for part in (*directories, filename, *re.split("[_.]", filename)[:1]))
        subject = entities.get("sub") or next((part for part in candidates if part in self.participants), "")
        session = entities.get("ses", "")
        columns: dict[str, Any] = {}
        rows = [
            row
            for row in self.participants.get(subject, [])
            if row.get("session_id", "").removeprefix("ses-") in ("", session)
        ]
        for key in rows[0] if rows else ():
            cell = rows[0][key] if all(row[key] == rows[0][key] for row in rows) else ""
            columns[key] = json.loads(cell) if key not in COHORT_COLUMNS and _JSON_NUMBER.fullmatch(cell) else cell
        if entities.get("sub"):
            columns["participant_id"] = f"sub-{subject}"
        if subject and session:
            columns["session_id"] = f"ses-{session}"
            if site := read_sessions_table(self.root, subject).get(session, {}).get("site"):
                columns["site"] = site
        return {key: cell for key, cell in columns.items() if cell or key not in COHORT_COLUMNS}


def _rename_column(key: str) -> str:
    """Return the table's name for the column `key` of participants.tsv. It is no batch column, and no formula."""
    if key.lower() in (*COHORT_COLUMNS, "site_id"):
        return key.lower().replace("site_id", "site")
    return f"participant_{key}" if is_batch_column(key) or not key[0].isalnum() else key
