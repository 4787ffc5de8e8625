"""The table that gives a batch's slice thicknesses by site, scanner, participant or scan."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from ..errors import ThinSliceError
from ..io import bids
from ..io.formats import get_volume_stem
from ..io.tabular import read_table
from ..io.thickness import parse_thickness_mm
from .cohort import Cohort
from .discovery import BatchItem

_log = logging.getLogger(__name__)
_SELECTOR_COLUMNS = ("scan", "participant_id", "session_id", "suffix", "scanner", "site")  # in order of precedence
_ENTITY_PREFIXES = {"participant_id": "sub-", "session_id": "ses-"}


@dataclass(frozen=True, eq=False)
class ThicknessRule:
    """One row of the table. It applies to the scans that match all of its `selectors`."""

    row_number: int  # the header is row 1
    selectors: dict[str, str]
    thickness_mm: float

    @property
    def precedence(self) -> tuple[bool, ...]:
        """A sort key that is highest for the most specific rule."""
        return tuple(key in self.selectors for key in _SELECTOR_COLUMNS)

    def matches_scan(self, attributes: dict[str, str]) -> bool:
        """Return whether the rule applies to the scan with `attributes`, which are named as the columns are."""
        return all(_matches_selector(key, value, attributes) for key, value in self.selectors.items())


def _matches_selector(key: str, value: str, attributes: dict[str, str]) -> bool:
    path = PurePosixPath(attributes["scan"])
    if key == "scan":
        names = (attributes["scan"], path.name, get_volume_stem(Path(path.name)))
        return any(name == value or fnmatchcase(name, value) for name in names)
    if key == "site" and not attributes.get("site"):
        return value.casefold() in (part.casefold() for part in path.parent.parts)
    prefix = _ENTITY_PREFIXES.get(key, "")
    return value.casefold().removeprefix(prefix) == attributes.get(key, "").casefold().removeprefix(prefix)


def read_thickness_rules(path: Path) -> list[ThicknessRule]:
    """Read the thickness table `path`. Rows without a thickness and unknown columns are ignored."""
    rows = [{key.lower(): cell for key, cell in row.items()} for row in read_table(path)]
    columns = list(rows[0]) if rows else []
    if "thickness" not in columns or set(columns).isdisjoint(_SELECTOR_COLUMNS):
        raise ThinSliceError(
            f"The thickness table {path} has {f'the columns {columns}' if rows else 'no rows'}. It needs a"
            f" tab-separated column thickness, and one or more of: {', '.join(_SELECTOR_COLUMNS)}."
        )
    rules = []
    for row_number, row in enumerate(rows, 2):
        if not row["thickness"]:
            continue
        if not (thickness_mm := parse_thickness_mm(row["thickness"], f"row {row_number} of {path}")):
            raise ThinSliceError(
                f"Row {row_number} of {path} has the thickness {row['thickness']!r}. Give a number of mm above zero."
            )
        rules.append(
            ThicknessRule(row_number, {key: row[key] for key in _SELECTOR_COLUMNS if row.get(key)}, thickness_mm)
        )
    return rules


def assign_thicknesses(
    items: Sequence[BatchItem], path: Path, cohort: Cohort, is_whole_cohort: bool
) -> list[BatchItem]:
    """Return `items` with the thicknesses of the table `path` set on their scans and fusion stacks.

    With `is_whole_cohort`, a row that matches no scan is logged, and a table that matches none is an error.
    """
    rules = read_thickness_rules(path)
    unused_rules = set(rules)
    items_by_name = {}
    for item in items:
        attributes = {"site": item.site, "scanner": item.scanner, **cohort.describe_scan(item.name)}
        attributes |= {"scan": item.name, "suffix": bids.parse_entities(item.name)["suffix"]}
        matching_rules = [rule for rule in rules if rule.matches_scan(attributes)]
        unused_rules.difference_update(matching_rules)
        items_by_name[item.name] = _apply_rules(item, matching_rules, path) if matching_rules else item
    if is_whole_cohort and len(unused_rules) == len(rules):
        raise ThinSliceError(
            f"No row of the thickness table {path} matches a scan. Spell its cells as the batch table's columns do."
        )
    for rule in rules if is_whole_cohort else ():
        if rule in unused_rules:
            _log.warning("Row %d of %s matches no scan: %s.", rule.row_number, path, rule.selectors)
    return [
        replace(item, stacks=tuple(items_by_name[stack.name].scan for stack in item.stacks))
        for item in items_by_name.values()
    ]


def _apply_rules(item: BatchItem, matching_rules: Sequence[ThicknessRule], path: Path) -> BatchItem:
    """Return `item` with the thickness of the most specific of `matching_rules`, unless its header has that one."""
    rule = max(matching_rules, key=lambda rule: rule.precedence)
    for other in matching_rules:
        if other.precedence == rule.precedence and other.thickness_mm != rule.thickness_mm and not item.error:
            raise ThinSliceError(
                f"Rows {rule.row_number} and {other.row_number} of {path} give {item.name} the thicknesses"
                f" {rule.thickness_mm:g} and {other.thickness_mm:g} mm. Remove one, or make it more specific."
            )
    item = replace(item, site=item.site or rule.selectors.get("site", ""))
    if item.error or item.scan.read_recorded_thickness() == rule.thickness_mm:  # existing results stay up to date
        return item
    return replace(item, scan=replace(item.scan, thickness_mm=rule.thickness_mm))
