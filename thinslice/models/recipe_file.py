"""Parses TOML recipes into dataclasses, with errors that name the invalid key."""

import difflib
import math
import tomllib
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from ..errors import ThinSliceError
from .migration import migrate_recipe_table

RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
_TYPE_DESCRIPTIONS = {int: "a whole number", float: "a number", str: "text in quotes", bool: "true or false"}


def list_shipped_names(directory: Path, suffix: str) -> list[str]:
    """Return the stems of the files in `directory` with `suffix`, sorted with "default" first."""
    return sorted((path.stem for path in directory.glob("*" + suffix)), key=lambda name: (name != "default", name))


def list_shipped_recipes(category: str) -> list[str]:
    """Return the names of the shipped recipes of `category`: "networks" or "dictionary"."""
    return list_shipped_names(RECIPE_DIRECTORY / category, ".toml")


def load_recipe[ConfigT](name_or_file: str, cls: type[ConfigT], category: str) -> ConfigT:
    """Load a shipped recipe of `category`, or a TOML file, as an instance of the dataclass `cls`."""
    names = list_shipped_recipes(category)
    path = (
        RECIPE_DIRECTORY / category / f"{name_or_file}.toml"
        if name_or_file in names
        else Path(name_or_file).expanduser()
    )
    if not path.is_file():
        raise ThinSliceError(f"No such recipe: {name_or_file}. Give a TOML file, or one of: {', '.join(names)}.")
    try:
        if not (table := tomllib.loads(path.read_text("utf-8-sig"))):
            raise ThinSliceError("It is empty.")
        return parse_table(migrate_recipe_table(table), cls)
    except UnicodeDecodeError as error:
        raise ThinSliceError(f"Mistake in the recipe {path}: it is not UTF-8. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, ThinSliceError, OSError) as error:
        raise ThinSliceError(f"Mistake in the recipe {path}: {error}") from error


def parse_table[ConfigT](table: dict[str, Any], cls: type[ConfigT], section: str = "") -> ConfigT:
    """Return `table` as an instance of the dataclass `cls`. `section` prefixes the keys in error messages."""
    hints = get_type_hints(cls)
    for key in table.keys() - hints.keys():
        close_matches = difflib.get_close_matches(key, hints, 1)
        advice = f"Did you mean {close_matches[0]}?" if close_matches else f"The keys are {', '.join(hints)}."
        raise ThinSliceError(f"There is no key {section}{key}. {advice}")
    return cls(**{key: parse_typed_value(value, hints[key], section + key) for key, value in table.items()})


def parse_typed_value(value: Any, hint: Any, name: str) -> Any:
    """Return `value` converted to the type `hint`, or raise a ThinSliceError for the key `name`."""
    origin = get_origin(hint)
    type_arguments = get_args(hint)
    if is_dataclass(hint) and isinstance(hint, type) and isinstance(value, dict):
        return parse_table(value, hint, name + ".")
    if origin is dict and isinstance(value, dict):
        return {key: parse_typed_value(item, type_arguments[1], f"{name}.{key}") for key, item in value.items()}
    if origin is tuple and isinstance(value, list | tuple) and type_arguments[-1] is ...:
        return tuple(parse_typed_value(item, type_arguments[0], name) for item in value)
    if origin is tuple and isinstance(value, list | tuple) and len(value) == len(type_arguments):
        return tuple(parse_typed_value(item, part, name) for item, part in zip(value, type_arguments, strict=True))
    if hint is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if hint is not float and type(value) is hint:
        return value
    expected = f"a list of {len(type_arguments)}" if origin is tuple else _TYPE_DESCRIPTIONS.get(hint, "a table")
    raise ThinSliceError(f"{name} must be {expected}, not {value!r}.")


def require_between(config: object, **bounds: tuple[float, float]) -> None:
    """Raise unless each named attribute of `config`, or each of its elements, is within its inclusive `bounds`."""
    for name, (low, high) in bounds.items():
        value = getattr(config, name)
        if not all(low <= part <= high for part in (value if isinstance(value, tuple) else [value])):
            raise ThinSliceError(f"{name} must be between {low:g} and {high:g}, not {value}.")
