"""Region features. A format is a module with a `SIGNATURE` for its first bytes and a `read` function."""

from collections.abc import Iterator
from pathlib import Path

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.files import Advance, archive_members, ignore_progress, is_archive, read_head
from dcgcn_preprocess.readers.regions import bottom_up, hdf5, lxmert, mmf, npz, vinvl
from dcgcn_preprocess.readers.sources import is_feature_file
from dcgcn_preprocess.records import Regions

FORMATS = {
    "npz": npz,
    "MMF npy": mmf,
    "BAN HDF5": hdf5,
    "LXMERT TSV": lxmert,
    "bottom-up TSV": bottom_up,
    "VinVL TSV": vinvl,
}
# A short look settles nearly every file. The long one sees past a damaged first row.
_HEAD_BYTES = (2**12, 2**22)


def read_regions(path: Path, advance: Advance = ignore_progress) -> Iterator[Regions | InputError]:
    """Streams a feature file, or a zip archive of them. A bad row is yielded; a bad file raises.

    `advance` is called with the number of bytes on disk that each step consumed.
    """
    files = list(filter(is_feature_file, archive_members(path))) if is_archive(path) else [path]
    if not files:
        raise InputError(path, "holds no feature files", "They end in .tsv, .npz or .npy.")
    for file in files:
        yield from _read_file(file, advance)


def _read_file(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    for size in _HEAD_BYTES:
        head = read_head(path, size)
        for module in FORMATS.values():
            if module.SIGNATURE.search(head):
                return module.read(path, advance)
    remedy = f"Use one of: {', '.join(FORMATS)}. A TSV is UTF-8, with tabs between unquoted columns."
    raise InputError(path, "is in no known format of region features", remedy)
