"""Regenerate the README's picture from a real thick-slice scan: python Testing/pictures.py SCAN"""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from thinslice import pipeline
from thinslice.io.files import read_volume
from thinslice.quality.rendering import render_side_by_side
from thinslice.settings import UpsampleOptions

OUTPUT_DIRECTORY = ROOT / "Resources" / "Screenshots"
CORONAL_POSITION = 0.56  # fraction of the head's depth; this coronal plane shows no face


def main(scan_path):
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    scan = read_volume(scan_path)
    volumes_by_caption = {"Scan": scan, "B-spline": pipeline.upsample_volume(scan, UpsampleOptions("bspline")).volume}
    volumes_by_caption["ThinSlice"] = pipeline.upsample_volume(scan, UpsampleOptions()).volume
    render_side_by_side(volumes_by_caption, "coronal", CORONAL_POSITION, 2.2).save(
        OUTPUT_DIRECTORY / "before-after.png", optimize=True
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
