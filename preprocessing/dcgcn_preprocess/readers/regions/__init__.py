"""Region features, scene graphs and detectors' labels.

A format is a pattern for a file's first bytes, and its reader. Labels may span files: see `label_files`.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.faults import attempt
from dcgcn_preprocess.readers.files import (
    Advance,
    archive_members,
    ignore_progress,
    is_archive,
    plain_name,
    read_head,
)
from dcgcn_preprocess.readers.json_files import refuse_text_before_json
from dcgcn_preprocess.readers.label_files import LabelFormat, label_format, labels_in
from dcgcn_preprocess.readers.regions import coco, hdf5, numpy_files, scene_graphs, tsv, vinvl, voc, vrd, yolo
from dcgcn_preprocess.readers.sources import is_feature_file, is_scene_file
from dcgcn_preprocess.records import Regions
from dcgcn_preprocess.records.boxes import in_pixels

Reader = Callable[[Path, Advance], Iterator[Regions | InputError]]


def _one_row(read: Callable[[Path, Advance], Regions]) -> Reader:
    """A file of one image is one row of a data set, so its faults are yielded."""
    return lambda path, advance: iter([attempt(read, path, advance)])


FORMATS: dict[str, tuple[re.Pattern[bytes], Reader]] = {
    "npz": (numpy_files.NPZ_SIGNATURE, _one_row(numpy_files.npz_regions)),
    "MMF npy": (numpy_files.MMF_SIGNATURE, _one_row(numpy_files.mmf_regions)),
    "BAN HDF5": (hdf5.SIGNATURE, hdf5.read),
    "scene graphs in JSON": (scene_graphs.SIGNATURE, scene_graphs.read),
    "LXMERT TSV": (tsv.LXMERT_SIGNATURE, tsv.read_lxmert),
    "bottom-up TSV": (tsv.BOTTOM_UP_SIGNATURE, tsv.read_bottom_up),
    "VinVL TSV": (vinvl.SIGNATURE, vinvl.read),
}
# A short look settles nearly every file. The long one sees past a damaged first row.
_HEAD_BYTES = (2**12, 2**22)


def read_regions(
    path: Path, advance: Advance = ignore_progress, boxes: str | None = None, names: Path | None = None
) -> Iterator[Regions | InputError]:
    """Streams a feature file, or a zip archive of them. A bad row is yielded; a bad file raises.

    `advance` is called with the number of bytes on disk that each step consumed. `boxes` is as for --boxes.
    `names` is the file that names the classes of COCO's results or YOLO's labels.
    """
    for file in _files(path):
        if kind := label_format(file):
            yield from _read_labels(kind, file, advance, boxes, names)
            continue
        for row in _read_file(file, advance):
            yield row if isinstance(row, InputError) else in_pixels(row, boxes)


def files_of_one_image(path: Path) -> list[Path]:
    """Those whose name is their image's id."""
    return [file for file in _files(path) if plain_name(file).endswith((".npz", ".npy"))]


def holds_scene_graphs(path: Path) -> bool:
    first = _files(path)[0]
    return bool(label_format(first) or scene_graphs.SIGNATURE.match(read_head(first, _HEAD_BYTES[0])))


def _files(path: Path) -> list[Path]:
    if not is_archive(path):
        return [path]
    members = archive_members(path)
    files = list(filter(is_feature_file, members)) or list(filter(is_scene_file, members)) or labels_in(path)
    if not files:
        raise InputError(path, "holds no feature files", "They end in .tsv, .npz or .npy.")
    return files


def _read_labels(
    kind: LabelFormat, path: Path, advance: Advance, boxes: str | None, names: Path | None
) -> Iterator[Regions | InputError]:
    match kind:
        case LabelFormat.COCO:
            return coco.read_annotations(path, advance, boxes)
        case LabelFormat.COCO_RESULTS:
            return coco.read_results(path, advance, boxes, names)
        case LabelFormat.YOLO:
            return yolo.read_labels(path, advance, names)
        case LabelFormat.YOLO_CLASSES:
            return yolo.read_data_set(path, advance)
        case LabelFormat.VOC:
            return voc.read(path, advance)
        case LabelFormat.VRD:
            return vrd.read(path, advance)


def _read_file(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    for size in _HEAD_BYTES:
        head = read_head(path, size)
        for signature, read in FORMATS.values():
            if signature.search(head):
                return read(path, advance)
    refuse_text_before_json(path)
    remedy = (
        f"Use one of: {', '.join(FORMATS)}, COCO, YOLO, Pascal VOC, VRD. "
        "JSON has nothing before its first bracket. "
        "A TSV is UTF-8, with tabs between unquoted columns and plain digits in its numbers."
    )
    start = head[:40].decode(errors="replace")
    raise InputError(path, f"is in no known format of features or scenes: it begins {start!r}", remedy)
