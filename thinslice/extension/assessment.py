"""The verdict on one method's run that the panel shows above its table of metrics."""

from dataclasses import dataclass

_MAX_SLICE_ERROR_PERCENT = 5.0
_MAX_FUSED_SLICE_ERROR_PERCENT = 10.0  # a fused result also fits the other stacks, with their own noise


@dataclass(frozen=True)
class Assessment:
    """What is known of a method on a scan. None means unknown. The field names are stored keys."""

    model_label: str  # the method and its model, as in "mlp-srgan (default)"
    is_in_range: bool | None = None  # None for a method without a model
    slice_error: float | None = None  # percent
    gain_db: float | None = None  # over interpolation, in a self-check
    is_fused: bool = False

    @property
    def _exceeds_slice_error(self) -> bool:
        return (self.slice_error or 0) > (_MAX_FUSED_SLICE_ERROR_PERCENT if self.is_fused else _MAX_SLICE_ERROR_PERCENT)

    @property
    def needs_attention(self) -> bool:
        """Whether the scan is out of range, the result disagrees with its slices, or the method gained nothing."""
        has_no_gain = self.gain_db is not None and self.gain_db <= 0
        return self.is_in_range is False or self._exceeds_slice_error or has_no_gain

    def describe(self) -> str:
        """Return one line with the known facts, or "" if there is none."""
        facts = []
        if self.is_in_range is not None:
            facts.append("in model range" if self.is_in_range else "outside model range")
        if self.slice_error is not None:
            agrees = not self._exceeds_slice_error
            facts.append("agrees with its slices" if agrees else f"differs from its slices by {self.slice_error:.1f}%")
        if self.gain_db is not None:
            facts.append(f"Check: {self.gain_db:+.1f} dB over interpolation")
        line = "; ".join(facts)
        return line and f"{line[0].upper()}{line[1:]}."
