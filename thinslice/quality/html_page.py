"""Renders self-contained HTML pages from templates."""

import json
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from ..io.atomic_write import write_atomically

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def write_html_page(template: str, title: str, data: object, path: Path, scripts: Sequence[str] = ()) -> None:
    """Render `template` to `path`, with the template directory's `scripts` inlined in order.

    The scripts receive `data` as JSON, and must insert its strings only as text.
    """
    page, *sources = ((_TEMPLATE_DIRECTORY / name).read_text("utf-8") for name in (template, *scripts))
    escaped_json = json.dumps(data, allow_nan=False).replace("<", "\\u003c")
    html = Template(page).substitute(title=escape(title), data=escaped_json, scripts="\n".join(sources))
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, "utf-8", "replace")
