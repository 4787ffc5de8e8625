"""Which volume nodes can be fused with a scan, from their metadata alone."""

from typing import Any

from ...errors import FusionError
from ...pipeline.stacks import MAX_STACKS, require_same_identity
from . import identity, nodes

MAX_OTHER_PLANES = MAX_STACKS - 1


def can_fuse(node: Any, scan: Any) -> bool:
    """Return whether `node` is an acquired stack in the study of `scan`, and is not known to differ in contrast."""
    if node is scan or not identity.is_acquired_stack(node) or not identity.is_same_study(node, scan):
        return False
    node_source, scan_source = map(nodes.read_source_metadata, (node, scan))
    if node_source.is_reformat:
        return False
    try:
        require_same_identity(scan_source.empty_volume, node.GetName(), node_source.empty_volume, as_scan=False)
    except FusionError:
        return False
    return True


def should_propose(node: Any, scan: Any) -> bool:
    """Return whether the files of `node` and `scan` state one session and contrast, and their planes differ."""
    first, second = (nodes.read_source_metadata(volume).identity for volume in (node, scan))
    has_same_identity = bool(first and second and first.can_fuse_with(second))
    return has_same_identity and can_fuse(node, scan) and identity.have_different_planes(node, scan)


def is_other_plane(node: Any, scan: Any) -> bool:
    """Return whether `node` is known to be of the study of `scan`, and was acquired in another plane."""
    if identity.get_study_item(scan) and identity.is_same_study(node, scan):
        return identity.have_different_planes(node, scan)
    return should_propose(node, scan)
