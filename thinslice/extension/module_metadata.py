"""The title, help text and startup hook that both modules register with Slicer."""

from html import escape
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import translate

from ..comparison.citations import CITATIONS
from .scene.startup import initialize_layouts

MANUAL_URL = "https://github.com/OWNER/SlicerThinSlice/blob/main/docs/clinician.md"
_LOCAL_MANUAL = Path(__file__).parents[2] / "docs" / "clinician.md"  # exists in a checkout only


def set_module_metadata(module: Any, title: str, method_description: str, citation_key: str) -> None:
    """Set the title and help of `module`. `method_description` is a sentence; `citation_key` indexes CITATIONS."""
    module.title = title
    module.categories = [translate("qSlicerAbstractCoreModule", "Filtering")]
    module.dependencies = ["SubjectHierarchy"]
    module.contributors = ["The ThinSlice project"]
    manual_url = _LOCAL_MANUAL.as_uri() if _LOCAL_MANUAL.is_file() else MANUAL_URL
    module.helpText = (
        f"<p>Makes thin slices from a thick-slice MRI scan. {method_description}</p>"
        "<p>Choose a volume and press Apply. The result is a new volume, with a table that sets it beside plain"
        " interpolation. Rest the pointer on the table to see what its rows mean."
        f' <a href="{escape(manual_url)}">The manual</a> has a walk-through.</p>'
        "<p>What lies between the acquired slices is an estimate: small lesions can fade or vanish. This is research"
        " software, not a medical device.</p>"
        f"<p>The method follows {CITATIONS[citation_key]}</p>"
    )
    module.acknowledgementText = "The shipped models were trained on public MRI, credited in the manual's models page."
    slicer.app.connect("startupCompleted()", initialize_layouts)
