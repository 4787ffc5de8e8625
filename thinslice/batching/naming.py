"""Assignment of output names to models: a name means one method and model throughout an output directory."""

import json
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ..io.atomic_write import TEMPORARY_PREFIX, write_atomically
from ..settings import UpsampleOptions
from .locks import get_lock_path, hold_directory_lock, hold_lock, is_lock_held
from .migration import find_legacy_model
from .record import OutputRecord, find_stored_results

_NAME_LABEL = re.compile(r".*(?:_thin(?:-\d+)?(?:-(.+))?|thinslice([A-Za-z0-9]*)_[^_]+)")


@dataclass(frozen=True)
class ModelIdentity:
    """A method with the weights that it runs."""

    method: str
    key: str = UpsampleOptions.model  # the name of a shipped model, or the digest of a custom one
    name: str = ""  # empty for interpolation
    digest: str = ""  # of the model file; empty for interpolation, or if unknown

    @classmethod
    def from_record(cls, record: OutputRecord, description: str = "") -> "ModelIdentity":
        """Return the model of `record`. `description` is that of its record file, which older releases need."""
        if record.Method:
            key = record.Settings.get("model", UpsampleOptions.model)
            return cls(record.Method, key, record.ModelName, record.ModelDigest)
        return cls(*find_legacy_model(record.Settings, description if record.Fingerprint else ""))

    @property
    def label(self) -> str:
        """The method and its model, as tables name them."""
        return f"{self.method} ({self.name})" if self.name else self.method

    @property
    def suffix(self) -> str:
        """The part of an output name that distinguishes this model from the directory's first one."""
        name = self.name if self.key != UpsampleOptions.model else ""
        return re.sub("[^a-z0-9]+", "-", f"{self.method}-{name}".lower()).strip("-")

    def is_same_model(self, other: "ModelIdentity") -> bool:
        """Return whether `other` is this model, in any release."""
        return (self.method, self.key) == (other.method, other.key)

    def has_other_weights(self, other: "ModelIdentity") -> bool:
        """Return whether the weights of `other` are known to differ."""
        return bool(self.digest and other.digest and self.digest != other.digest)


@dataclass(frozen=True)
class NameAssignment:
    """The output names of one batch."""

    model: ModelIdentity
    has_suffix: bool = False  # whether another model holds the unsuffixed name
    has_weights_conflict: bool = False  # whether the directory holds other weights under this model's name


def _normalize_label(label: str) -> str:
    return re.sub("[^a-z0-9]", "", label.lower())


def _list_stored_claims(output_directory: Path) -> Iterator[tuple[str, ModelIdentity]]:
    """Yield the name label ("" if unsuffixed) and model of each result in `output_directory`."""
    for result in find_stored_results(output_directory):
        match = _NAME_LABEL.fullmatch(result.record_file.path.stem)
        label = _normalize_label(match[1] or match[2] or "") if match else ""
        yield label, ModelIdentity.from_record(result.record, result.record_file.description)


def _list_running_batches(output_directory: Path) -> list[Path]:
    """Return the lock file of each batch that is running in `output_directory`."""
    return list(filter(is_lock_held, output_directory.glob(get_lock_path(output_directory, "run-*").name)))


def _list_running_claims(output_directory: Path) -> Iterator[tuple[str, ModelIdentity]]:
    for lock_path in _list_running_batches(output_directory):
        label, model = json.loads(lock_path.with_suffix(".json").read_bytes())
        yield label, ModelIdentity(**model)


def _choose_names(model: ModelIdentity, claims: set[tuple[str, ModelIdentity]]) -> NameAssignment:
    unsuffixed_models = [other for label, other in claims if not label]
    if unsuffixed_models:
        has_suffix = not all(map(model.is_same_model, unsuffixed_models))
    else:
        has_suffix = any(model.is_same_model(other) for _, other in claims)
    has_conflict = any(
        model.has_other_weights(other) and (model.is_same_model(other) or (has_suffix and label == own_label))
        for own_label in [_normalize_label(model.suffix)]
        for label, other in claims
    )
    return NameAssignment(model, has_suffix, has_conflict)


def predict_names(output_directory: Path, model: ModelIdentity) -> NameAssignment:
    """Return the output names that the stored results leave to `model`, without reserving them."""
    return _choose_names(model, set(_list_stored_claims(output_directory)))


@contextmanager
def register_batch(
    output_directory: Path, model: ModelIdentity, result_directories: Iterable[Path]
) -> Iterator[NameAssignment]:
    """Yield the output names of `model`, and reserve them against concurrent batches during the block.

    The last batch to finish removes what killed runs left in `result_directories`.
    """
    lock_path = get_lock_path(output_directory, f"run-{secrets.token_hex(6)}")
    with ExitStack() as run_lock:
        with hold_directory_lock(output_directory):
            claims = {*_list_stored_claims(output_directory), *_list_running_claims(output_directory)}
            names = _choose_names(model, claims)
            with write_atomically(lock_path.with_suffix(".json")) as temporary_path:
                label = _normalize_label(model.suffix) if names.has_suffix else ""
                temporary_path.write_text(json.dumps([label, asdict(model)]))
            run_lock.enter_context(hold_lock(lock_path))
        try:
            yield names
        finally:
            with hold_directory_lock(output_directory) as directory_lock_path:
                run_lock.close()
                lock_path.with_suffix(".json").unlink(missing_ok=True)
                if not _list_running_batches(output_directory):
                    _remove_temporary_files({output_directory, *result_directories}, directory_lock_path)


def _remove_temporary_files(directories: Iterable[Path], held_lock_path: Path) -> None:
    for directory in directories:
        for path in list(directory.glob(TEMPORARY_PREFIX + "*")):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path != held_lock_path and not (path.suffix == ".lock" and is_lock_held(path)):
                with suppress(OSError):
                    path.unlink()
