"""What is known of a scan's image contrast, and whether two scans can have the same one."""

from dataclasses import dataclass

_MIN_SPIN_ECHO_FLIP_DEGREES = 90  # larger angles are refocusing angles, which vary between planes of one protocol


@dataclass(frozen=True)
class Contrast:
    """The properties of a contrast other than its timing. None, 0 and empty values mean unknown."""

    has_agent: bool | None = None
    complex_part: str = ""  # "magnitude", "phase", "real" or "imaginary"
    dixon_type: str = ""  # "water", "fat", "in-phase" or "opposed-phase"
    weighting: str = ""  # as the scan's name or description states it, such as "t1" or "flair"
    flip_angle_degrees: float = 0

    def find_difference(self, other: "Contrast", max_ratio: float) -> str:
        """Return a description of a known difference from `other`, or "". Flip angles may differ by `max_ratio`."""
        if {self.has_agent, other.has_agent} == {True, False}:
            return "only one of them was acquired with a contrast agent"
        for name in ("complex_part", "dixon_type", "weighting"):
            actual, expected = getattr(self, name), getattr(other, name)
            if actual and expected and actual != expected:
                return f"its {name.replace('_', ' ')} is {actual}, and the scan's is {expected}"
        smaller, larger = sorted((self.flip_angle_degrees, other.flip_angle_degrees))
        if 0 < max_ratio * smaller < larger < _MIN_SPIN_ECHO_FLIP_DEGREES:
            return f"the flip angles are {smaller:g} and {larger:g} degrees"
        return ""
