"""A real sample scan, downloaded by Slicer's Sample Data module."""

from pathlib import Path
from typing import Any

import slicer

from ...errors import ThinSliceError

# F. Perez-Garcia's own head, under the MIT licence; 2.2 MB.
URL = (
    "https://raw.githubusercontent.com/fepegar/torchio-data/5918756215dfde86ef37d670c906b172b679880b"
    "/data/fernando/t2.nii.gz"
)
CHECKSUM = "SHA256:e8a969a37148df211ddedae5b2477b1a1c68ef22da0c5ee95612c98c20d3b9cb"
_CACHE_FILENAME = "ThinSliceSampleFLAIR.nii.gz"
_NODE_NAME = "Sample FLAIR"


def load_sample() -> Any:
    """Download the scan unless it is cached, load it and return its node."""
    import SampleData

    error_message = "Could not download the sample whole. Check the network, or take the phantom, which needs none."
    try:
        path = SampleData.SampleDataLogic().downloadFileIntoCache(URL, _CACHE_FILENAME, CHECKSUM)
    except (ValueError, OSError) as error:
        raise ThinSliceError(error_message) from error
    if not Path(path).is_file():  # Sample Data removes a file whose checksum is wrong
        raise ThinSliceError(error_message)
    return slicer.util.loadVolume(path, {"name": _NODE_NAME})
