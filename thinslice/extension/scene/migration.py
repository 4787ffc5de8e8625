"""Reading scenes that older releases saved."""

from ...quality.columns import COLUMNS


def infer_column_key(title: str) -> str:
    """Return the row key for a column `title`, in a table node that was saved without its column keys."""
    for key, column in COLUMNS.items():
        if f"{title} ".startswith(f"{column.title} "):
            return key + title.removeprefix(column.title)
    return title.lower().replace(" ", "_")


def migrate_line_edit_text(text: str) -> str:
    """Return a line edit's stored `text`. Release 0.2.0 stored an empty numeric field as zero."""
    return "" if text in ("0", "0.0") else text
