"""An in-memory index of the results of Apply by their inputs, so that a comparison does not compute them again."""

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import slicer

from ...pipeline import UpsampleResult
from ...settings import UpsampleOptions
from ...volumes.volume import Grid, Volume
from . import nodes


class _CacheEntry(NamedTuple):
    node_id: str  # not the node, whose voxels would outlive its removal
    node_state: Hashable
    result: UpsampleResult  # without voxels


_entries: dict[Hashable, _CacheEntry] = {}


def compute_input_key(scan_node: Any, volumes: Sequence[Volume | None], like: Grid | None) -> Hashable:
    """Return a value that changes with the identity of `scan_node`, the input `volumes` or the output grid `like`."""
    volume_keys = (
        volume and (zlib.crc32(np.ascontiguousarray(volume.voxels)), _get_grid_key(volume.grid), volume.thickness)
        for volume in volumes
    )
    return scan_node.GetID(), *volume_keys, like and _get_grid_key(like)


def _get_grid_key(grid: Grid) -> Hashable:
    return tuple(grid.shape), grid.affine.tobytes()


def _get_entry_key(input_key: Hashable, options: UpsampleOptions) -> Hashable:
    model_path = Path(options.model).expanduser()
    return input_key, options, model_path.is_file() and model_path.stat().st_mtime_ns


def _get_node_state(node: Any) -> Hashable:
    """Return a value that changes when `node` is edited or moved. VTK's modification times are globally unique."""
    image = node and node.GetImageData()
    if not (image and (scan := node.GetNodeReference(nodes.SOURCE_REFERENCE))):
        return None
    return (
        image.GetMTime(),
        _get_grid_key(nodes.get_node_grid(node)),
        node.GetTransformNodeID() == scan.GetTransformNodeID(),
    )


def add_result(input_key: Hashable, options: UpsampleOptions, node: Any, result: UpsampleResult) -> None:
    """Record that `node` holds the voxels of `result`, which was computed from `input_key` with `options`."""
    _entries[_get_entry_key(input_key, options)] = _CacheEntry(node.GetID(), _get_node_state(node), result)


def find_result(input_key: Hashable, options: UpsampleOptions) -> tuple[Any, UpsampleResult] | None:
    """Return the unchanged node that was computed from `input_key` with `options` and its result, or None."""
    if entry := _entries.get(_get_entry_key(input_key, options)):
        node = slicer.mrmlScene.GetNodeByID(entry.node_id)
        if _get_node_state(node) == entry.node_state:
            return node, replace(entry.result, volume=nodes.read_node_volume(node))
    return None
