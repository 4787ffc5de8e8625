"""The exceptions that callers are meant to catch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

OUT_OF_MEMORY_MESSAGE = "Out of memory. Close other programs, crop the volume, or choose a coarser spacing."


class OptionHint(NamedTuple):
    """The option that resolves an error. Each entry point formats it in its own syntax."""

    purpose: str  # such as "To replace it"
    option: str  # the library's keyword
    value: str = "True"


class ThinSliceError(Exception):
    """A user error. The message names the cause and the remedy."""

    def __init__(self, message: str, details: str = "", hint: OptionHint | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        self.hint = hint

    def __str__(self) -> str:
        hint = self.hint
        return f"{self.message} {hint.purpose}, pass {hint.option}={hint.value}." if hint else self.message

    def format_for_cli(self) -> str:
        """Return the message with the command's flag in place of the keyword."""
        hint = self.hint
        return f"{self.message} {hint.purpose}, pass --{hint.option.replace('_', '-')}." if hint else self.message

    def format_for_table(self) -> str:
        """Return the message with the hint in a form that is independent of the entry point."""
        hint = self.hint
        return f"{self.message} {hint.purpose}, use the option {hint.option!r}." if hint else self.message


class FusionError(ThinSliceError):
    """The additional stack named `stack_name` cannot be fused with the scan."""

    def __init__(self, message: str, stack_name: str = "") -> None:
        super().__init__(message)
        self.stack_name = stack_name


class Cancelled(ThinSliceError):
    """Raised from a progress callback to stop a run."""

    def __init__(self, message: str = "The run was cancelled.") -> None:
        super().__init__(message)


class UnsupportedScanError(ThinSliceError):
    """The volume is valid but is not a thick-slice scan. A batch skips it."""


def build_truncated_file_error(path: object) -> ThinSliceError:
    """Return the error for a file that holds less than its header promises."""
    return ThinSliceError(f"The file is cut short or damaged: {path}. Copy or download it again.")


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a ModuleNotFoundError into a ThinSliceError that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ThinSliceError(
            f'This needs {error.name}. In ThinSlice\'s folder, run: pip install ".[{extra}]"'
        ) from error
