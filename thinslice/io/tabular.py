"""Reading of the TSV and CSV tables that accompany a cohort."""

import codecs
import csv
import io
from pathlib import Path

from ..errors import ThinSliceError
from .filesystem import require_existing_path


def read_table(path: Path) -> list[dict[str, str]]:
    """Return the rows of `path`, by column name. It is comma-separated if it ends in .csv, else tab-separated.

    Cells are stripped, and BIDS's "n/a" becomes "".
    """
    require_existing_path(path)
    try:
        content = path.read_bytes()
        encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        text = io.StringIO(content.decode(encoding, errors="replace"), newline="")
        rows = list(csv.DictReader(text, delimiter="," if path.suffix.lower() == ".csv" else "\t", restval=""))
    except (OSError, csv.Error) as error:
        raise ThinSliceError(f"Cannot read the table {path}: {error}. Save it as TSV.") from error
    return [
        {key.strip(): "" if cell.strip() == "n/a" else cell.strip() for key, cell in row.items() if key and key.strip()}
        for row in rows
    ]
