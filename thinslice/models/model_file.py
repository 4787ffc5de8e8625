"""Models and dictionaries on disk: a zip of a JSON card, named arrays and, for networks, an ONNX graph."""

import io
import json
import os
import zipfile
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ThinSliceError
from ..io.atomic_write import write_atomically
from .cards import Card, DictionaryCard, NetworkCard, read_card
from .recipe_file import list_shipped_names, parse_typed_value

FORMAT_VERSION = 1
PRETRAINED_DIRECTORY = Path(__file__).with_name("pretrained")
MODEL_SUFFIX = ".thinslice"
_CARD_MEMBER = "card.json"
_ARRAYS_MEMBER = "arrays.npz"
_GRAPH_MEMBER = "graph.onnx"
_MAX_MEMBER_BYTES = 2**31  # bytes, unpacked; ONNX can hold no more


@dataclass(frozen=True, eq=False)
class Model[CardT: Card]:
    """A model file with its parsed card. The arrays and the graph are read on first use."""

    path: Path
    card: CardT
    raw_card: dict[str, Any]  # the card as it is stored, with its recipe, scores and credit
    unsaved: tuple[dict[str, np.ndarray], bytes] | None = None  # arrays and a graph that replace the file's

    @property
    def name(self) -> str:
        """The file name without its suffix."""
        return self.path.stem

    @property
    def graph(self) -> bytes:
        """The serialized ONNX graph."""
        return self.unsaved[1] if self.unsaved else _read_member(self.path, _GRAPH_MEMBER)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The weights, by name."""
        if self.unsaved:
            return self.unsaved[0]
        try:
            return dict(np.load(io.BytesIO(_read_member(self.path, _ARRAYS_MEMBER)), allow_pickle=False))
        except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
            raise build_corrupt_model_error(self.path, error) from error


def build_corrupt_model_error(path: Path, cause: object) -> ThinSliceError:
    """Return the error for an unreadable model file at `path`."""
    return ThinSliceError(f"Not a ThinSlice model, or a damaged one: {path} ({cause}). Copy or train it again.")


def _read_member(path: Path, name: str) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo(name).file_size > _MAX_MEMBER_BYTES:
                raise ValueError(f"{name} is larger than 2 GB")
            return archive.read(name)
    except Exception as error:  # zipfile and its decompressors raise many exception types on corrupt data
        raise build_corrupt_model_error(path, error) from error


def list_shipped_models(method: str) -> list[str]:
    """Return the names of the models that are shipped for `method`."""
    return list_shipped_names(PRETRAINED_DIRECTORY / method, MODEL_SUFFIX)


def find_model(name_or_file: str, method: str) -> Model[Any]:
    """Load a shipped model of `method` by name, or a model file of any method."""
    names = list_shipped_models(method)
    path = (
        PRETRAINED_DIRECTORY / method / (name_or_file + MODEL_SUFFIX)
        if name_or_file in names
        else Path(name_or_file).expanduser()
    )
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        raise ThinSliceError(f"No such model: {name_or_file}. Give a model file, or one of: {', '.join(names)}.")
    file_stat = path.stat()
    return _read_model(path.absolute(), file_stat.st_mtime_ns, file_stat.st_size)


def load_model(name_or_file: str, method: str) -> Model[Any]:
    """Load a shipped model or a model file, which must be for `method`."""
    model = find_model(name_or_file, method)
    if model.card.method != method:
        raise ThinSliceError(f"{model.path} is a model for the method {model.card.method}. Choose that method.")
    return model


def load_generator(name_or_file: str) -> Model[NetworkCard]:
    """Load a shipped network by name, or a network's model file."""
    return load_model(name_or_file, "mlp-srgan")


def load_dictionary(name_or_file: str) -> Model[DictionaryCard]:
    """Load a shipped dictionary by name, or a dictionary's model file."""
    return load_model(name_or_file, "dictionary")


@lru_cache(maxsize=8)  # one object per version of a file, so that it can key the cache of runtimes
def _read_model(path: Path, modified_ns: int, size: int) -> Model[Card]:
    content = _read_member(path, _CARD_MEMBER)
    try:
        table = json.loads(content)
        if parse_typed_value(table["format"], int, "format") <= FORMAT_VERSION:
            return Model(path, read_card(table), table)
    except (ValueError, KeyError, TypeError, AttributeError, ThinSliceError) as error:
        raise build_corrupt_model_error(path, f"its card is invalid: {error}".rstrip(".")) from error
    raise ThinSliceError(f"{path} was made by a newer ThinSlice (format {table['format']}). Update ThinSlice.")


def save_model(path: Path, card: dict[str, Any], arrays: dict[str, np.ndarray], graph: bytes = b"") -> None:
    """Write `card`, `arrays` and a network's ONNX `graph` to `path` atomically."""
    array_buffer = io.BytesIO()
    np.savez(array_buffer, **arrays)  # type: ignore[arg-type]
    members = {
        _CARD_MEMBER: json.dumps({"format": FORMAT_VERSION, **card}, indent=1).encode(),
        _ARRAYS_MEMBER: array_buffer.getvalue(),
        _GRAPH_MEMBER: graph,
    }
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, content in members.items():
            if content:
                archive.writestr(zipfile.ZipInfo(name), content)  # no timestamp, so that the file is reproducible
