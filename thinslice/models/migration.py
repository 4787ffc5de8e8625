"""Reads the recipes that earlier releases stored, in files, checkpoints and search states."""

import ast
from typing import Any

_COMPACT_MODELS = {"default": "compact", "sharp": "compact", "best": "compact-best"}


def migrate_recipe_table(table: dict[str, Any]) -> dict[str, Any]:
    """Return `table` without the key training.echoes, and with a compact network growing from a compact model."""
    training = table.get("training")
    if not isinstance(training, dict):
        return table
    training = {key: value for key, value in training.items() if key != "echoes"}
    network = table.get("network", {})
    is_compact = isinstance(network, dict) and network.get("kind", "compact") == "compact"
    if is_compact and training.get("grow") and isinstance(parent := training.get("start_from"), str):
        training["start_from"] = _COMPACT_MODELS.get(parent, parent)
    return table | {"training": training}


def migrate_checkpoint_identity(text: str) -> dict[str, Any] | None:
    """Return the table of a checkpoint's identity if `text` is a `repr`, and None if it is JSON."""
    if not text.startswith("("):
        return None
    recipe, checksums, process_count = _parse_repr(text)
    return {"recipe": migrate_recipe_table(recipe), "volumes": checksums, "processes": process_count}


def migrate_search_identity(identity: str | dict[str, Any]) -> dict[str, Any]:
    """Return the table of a dictionary search's `identity`, which may be a `repr`."""
    if isinstance(identity, dict):
        return identity
    return dict(zip(("recipe", "volumes", "held_out"), _parse_repr(identity), strict=True))


def _parse_repr(text: str) -> list[Any]:
    """Parse the `repr` of a tuple without executing it. Dataclasses become tables."""

    def convert_node(node: ast.expr) -> Any:
        if isinstance(node, ast.Call):
            return {keyword.arg: convert_node(keyword.value) for keyword in node.keywords}
        if isinstance(node, ast.Tuple):
            return [convert_node(element) for element in node.elts]
        return ast.literal_eval(node)

    return list(convert_node(ast.parse(text, mode="eval").body))
