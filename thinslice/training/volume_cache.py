"""The training corpus: packed volumes that are loaded on demand, from a directory or from one cache file."""

import json
import logging
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import ThinSliceError
from ..io.atomic_write import write_atomically
from ..io.discovery import DiscoveredScan, find_scans, read_scans
from ..io.subjects import get_subject_path
from ..simulator.packing import MAX_SPACING_MM, PackedVolume, is_high_resolution, pack_volume

_log = logging.getLogger(__name__)
_MAX_RESIDENT_BYTES = 2**30  # of packed volumes; the others are read again whenever they are needed

type _Loader = Callable[[], PackedVolume]


@dataclass(frozen=True)
class CorpusEntry:
    """One volume of the corpus, which need not be in memory."""

    name: str
    voxel_count: int
    sagittal_plane_count: int
    checksum: int
    source: PackedVolume | _Loader

    def load_volume(self) -> PackedVolume:
        """Return the volume, reading it again unless it is resident."""
        return self.source if isinstance(self.source, PackedVolume) else self.source()


def load_corpus(source: Path) -> list[CorpusEntry]:
    """Index a directory of volumes or a cache file, keeping at most _MAX_RESIDENT_BYTES of it in memory."""
    corpus = []
    total_bytes = 0
    for volume, loader in _read_volumes(source):
        voxels = volume.quantized_voxels
        total_bytes += voxels.nbytes
        resident = total_bytes <= _MAX_RESIDENT_BYTES
        plane_count = len(volume.sagittal_indices)
        corpus.append(
            CorpusEntry(volume.name, voxels.size, plane_count, zlib.crc32(voxels.data), volume if resident else loader)
        )
    return corpus


def pack_directory(source: Path, path: Path) -> None:
    """Write the high-resolution volumes of `source` to the cache file `path`."""
    save_cache((volume for volume, _ in _read_volumes(source)), path)


def save_cache(volumes: Iterable[PackedVolume], path: Path) -> None:
    """Write `volumes` to the .npz file `path`, one at a time."""
    index = []
    with (
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):

        def write_array(key: str, array: np.ndarray) -> None:
            with archive.open(f"{key}.npy", "w") as member:
                np.save(member, array)

        for position, volume in enumerate(volumes):
            # Differences between neighbours deflate far better than the values. They wrap around in eight bits.
            write_array(f"arr_{position}", np.diff(volume.quantized_voxels, prepend=np.uint8(0)))
            index.append({"name": volume.name, "spacing": volume.spacing, "peak": volume.peak})
        write_array("index", np.array(json.dumps(index)))


def _read_volumes(source: Path) -> Iterator[tuple[PackedVolume, _Loader]]:
    """Yield each volume of `source` with a function that reads it again."""
    return _read_cache(source) if source.is_file() else _read_directory(source)


def _read_directory(directory: Path) -> Iterator[tuple[PackedVolume, _Loader]]:
    volume_count = 0
    for scan, volume in read_scans(find_scans([directory])):
        if is_high_resolution(volume):
            volume_count += 1
            yield pack_volume(get_subject_path(scan), volume), partial(_load_scan, scan)
        else:
            _log.info("Left out %s: its voxels are coarser than %g mm.", scan.name, MAX_SPACING_MM)
    if not volume_count:
        raise ThinSliceError(f"{directory} holds no fine volume. Training needs voxels of at most {MAX_SPACING_MM} mm.")


def _load_scan(scan: DiscoveredScan) -> PackedVolume:
    return pack_volume(get_subject_path(scan), scan.read_volume())


def _read_cache(path: Path) -> Iterator[tuple[PackedVolume, _Loader]]:
    try:
        with np.load(path) as cache:
            index = json.loads(str(cache["index"]))
        for position, entry in enumerate(index):
            loader = partial(_load_cached_volume, path, position, entry["name"], tuple(entry["spacing"]), entry["peak"])
            yield loader(), loader
    except Exception as error:  # numpy and zipfile raise many types on foreign bytes
        raise ThinSliceError(
            f"{path} is no training cache. Give a directory of volumes, or a cache that --pack wrote."
        ) from error


def _load_cached_volume(path: Path, position: int, name: str, spacing: tuple[float, ...], peak: float) -> PackedVolume:
    with np.load(path) as cache:
        return PackedVolume(name, cache[f"arr_{position}"].cumsum(-1, np.uint8), spacing, peak)
