"""The batch table, quality control page and methods text, which cover every result in an output directory."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..io import bids
from ..io.atomic_write import make_directory, write_atomically
from ..quality.tables import write_csv
from . import quality_control
from .cohort import COHORT_COLUMNS, RUN_COLUMNS, STATUS_COLUMNS, Cohort, is_batch_column
from .digests import compute_name_digest
from .discovery import BatchItem
from .job import build_status_row
from .locks import hold_directory_lock
from .methods_text import METHODS_TEXT_FILENAME, build_methods_text
from .naming import ModelIdentity
from .outputs import get_preview_path
from .quality_control import Row
from .record import BATCH_TABLE_FILENAME, StoredResult, find_stored_results


@dataclass(frozen=True)
class BatchReports:
    """The reports in `output_directory`, as a run over `items` of `cohort` updates them."""

    output_directory: Path
    items: Sequence[BatchItem]
    cohort: Cohort

    def annotate_rows(self, rows: Iterable[Row]) -> list[Row]:
        """Return `rows` with their cohort columns, in a key order that does not depend on which run made a row."""
        items_by_name = {build_status_row(item, "")["scan"]: item for item in self.items}
        annotated_rows = []
        for row in rows:
            item = items_by_name.get(row["scan"])
            equipment = {"site": item.site, "scanner": item.scanner} if item else {}
            cohort_columns = self.cohort.describe_scan(row["scan"])
            cells = row | {key: text for key, text in equipment.items() if text} | cohort_columns
            keys = (*STATUS_COLUMNS, *COHORT_COLUMNS, *cohort_columns, *RUN_COLUMNS, *cells)
            annotated_rows.append({key: cells[key] for key in keys if key in cells})
        return annotated_rows

    def write_reports(self, rows: Sequence[Row], keep_other_scans: bool) -> list[Row]:
        """Write the reports of `rows` and of all other results, and return `rows` with cohort columns and flags.

        With `keep_other_scans`, earlier rows of other scans are kept even if they have no result.
        """
        with hold_directory_lock(self.output_directory):
            results = self._find_results()
            other_rows = self._collect_other_rows(rows, results, keep_other_scans)
            return self._write_files(rows, other_rows, results)

    def store_rows(self, rows: Sequence[Row]) -> list[Row]:
        """Store `rows` for the group level without writing a report, and return them with their cohort columns."""
        rows = self.annotate_rows(rows)
        names, outputs = ({row[key] for row in rows} for key in ("scan", "output"))
        path = self.output_directory / quality_control.ROWS_PATH
        with hold_directory_lock(self.output_directory):
            kept_rows = [
                row
                for row in _read_previous_rows(self.output_directory)
                if (row["output"] not in outputs if row["output"] else row["scan"] not in names)
            ]
            make_directory(path.parent)
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps([*kept_rows, *rows]))
        return rows

    def write_group_reports(self, dry_run: bool) -> list[Row]:
        """Write the reports of what participant-level runs have stored, unless `dry_run`, and return all rows."""
        if dry_run:
            return self.annotate_rows(self._collect_group_rows(self._find_results()))
        with hold_directory_lock(self.output_directory):
            results = self._find_results()
            return self._write_files(self._collect_group_rows(results), [], results)

    def _collect_group_rows(self, results: Mapping[str, StoredResult]) -> list[Row]:
        """Return the stored rows, and "not reached" for each item without one whose suffix some run has selected."""
        rows = self._collect_other_rows([], results, keep_other_scans=True)
        names = {row["scan"] for row in rows}
        suffixes = {bids.parse_entities(name)["suffix"] for name in names if name}
        for row in (build_status_row(item, "not reached") for item in self.items):
            if row["scan"] not in names and bids.parse_entities(row["scan"])["suffix"] in suffixes:
                rows.append(row)
        indices = {item.name: index for index, item in enumerate(self.items)}  # the row order of a single batch
        return sorted(rows, key=lambda row: indices.get(row["scan"], len(indices)))

    def _write_files(
        self, rows: Sequence[Row], other_rows: Sequence[Row], results: Mapping[str, StoredResult]
    ) -> list[Row]:
        """Write the three reports of `rows` and `other_rows`, and return `rows` with cohort columns and flags."""
        all_rows = self.annotate_rows([*rows, *other_rows])
        flagged_rows = quality_control.flag_outliers(all_rows)
        table_rows = [*flagged_rows[len(rows) :], *flagged_rows[: len(rows)]]  # this run's row is the last of its scan
        write_csv(sorted(table_rows, key=lambda row: row["scan"]), self.output_directory / BATCH_TABLE_FILENAME)
        quality_control.write_quality_page(all_rows, self.output_directory)
        with write_atomically(self.output_directory / METHODS_TEXT_FILENAME) as temporary_path:
            temporary_path.write_bytes(build_methods_text(all_rows, results).encode(errors="replace"))
        return flagged_rows[: len(rows)]

    def _find_results(self) -> dict[str, StoredResult]:
        """Return the finished results by their `output` cell."""
        return {
            result.path.relative_to(self.output_directory).as_posix().encode(errors="replace").decode(): result
            for result in find_stored_results(self.output_directory)
            if result.record.Finished
        }

    def _collect_other_rows(
        self, rows: Sequence[Row], results: Mapping[str, StoredResult], keep_other_scans: bool
    ) -> list[Row]:
        previous_rows = _read_previous_rows(self.output_directory)
        previous_by_output = {row["output"]: row for row in previous_rows}
        names_by_digest = {compute_name_digest(row["scan"]): row["scan"] for row in previous_rows}
        names_by_digest |= {compute_name_digest(item.name): build_status_row(item, "")["scan"] for item in self.items}
        outputs = {row["output"] for row in rows}
        other_rows = []
        for output, result in results.items():
            if output not in outputs:
                scan_name = names_by_digest.get(result.record_file.scan_digest, "")
                message = " ".join(result.record.Notices)
                row = {"scan": scan_name, "status": "done", "output": output, "message": message}
                stored_row = _describe_result(result, self.output_directory)
                other_rows.append(row | stored_row | previous_by_output.get(output, {}) | stored_row)
        if keep_other_scans:
            run_names, result_names = ({row["scan"] for row in group} for group in (rows, other_rows))
            other_rows += [
                row
                for row in previous_rows
                if not (row["output"] or row["scan"] in run_names)
                and (row["status"] == "failed" or row["scan"] not in result_names)  # may be another method's result
            ]
        return other_rows


def _describe_result(result: StoredResult, output_directory: Path) -> Row:
    record_file = result.record_file
    row = {"method": ModelIdentity.from_record(result.record, record_file.description).label, **result.record.Figures}
    preview = get_preview_path(output_directory, record_file.path.with_suffix(""))
    return row | ({"picture": preview.relative_to(output_directory).as_posix()} if preview.is_file() else {})


def _read_previous_rows(output_directory: Path) -> list[Row]:
    """Return the rows of earlier runs, without the columns of participants.tsv. 0.2.0 stored them only in the table."""
    with suppress(OSError, ValueError, TypeError):
        return [
            {key: cell for key, cell in row.items() if is_batch_column(key)}
            for row in json.loads((output_directory / quality_control.ROWS_PATH).read_bytes())
            if all(isinstance(row, dict) and isinstance(row.get(key), str) for key in STATUS_COLUMNS)
        ]
    with (
        suppress(OSError, ValueError, KeyError, csv.Error),
        (output_directory / BATCH_TABLE_FILENAME).open(encoding="utf-8-sig", newline="") as file,
    ):
        return [{key: row[key] or "" for key in STATUS_COLUMNS} for row in csv.DictReader(file)]
    return []
