"""The pipeline from a scan to a result, which every entry point runs."""

from .output import resample_labels
from .plan import Plan, make_plan
from .upsampling import UpsampleResult, upsample_volume

__all__ = ["Plan", "UpsampleResult", "make_plan", "resample_labels", "upsample_volume"]
