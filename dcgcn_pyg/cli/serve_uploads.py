"""Which of a visitor's files is which. A file that could lead a reader to other files is refused."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.files import is_archive
from dcgcn_preprocess.readers.label_files import LabelFormat, label_format
from dcgcn_preprocess.readers.photos import photo_size
from dcgcn_preprocess.readers.regions import vrd
from dcgcn_preprocess.readers.sources import find_sources, is_photo, is_table, is_tar

MAX_FILES = 4  # VRD's three, and a photo
MAX_UPLOAD_MB = 32
MAX_MEGAPIXELS = 64
PHOTO, SCENE, FEATURES = "photo", "scene graph", "feature file"
_KINDS = {".json": SCENE, ".jsonl": SCENE, ".npz": FEATURES, ".tsv": FEATURES}
# Readers go by content. gzip can grow a thousand times, and HDF5 can link to other files.
_REFUSED_STARTS = (b"\x1f\x8b", b"\x89HDF")
# The formats that number their classes, each with the files that name them.
_NAMED_BY = {
    LabelFormat.COCO_RESULTS: "the COCO file that has its images and categories",
    LabelFormat.YOLO: "its data.yaml or classes.txt",
    LabelFormat.VRD: f"its {vrd.OBJECTS} and {vrd.PREDICATES}",
}


def files_by_kind(paths: Sequence[Path], remedy: str) -> dict[str, Path]:
    """Each file comes in a folder of its own. Those that a reader looks for beside labels are moved there."""
    kinds = {path: _kind_of(path, remedy) for path in paths}
    formats = {path: label_format(path) for path in paths if kinds[path] == SCENE}
    if numbered := next((path for path in formats if formats[path] in _NAMED_BY), None):
        for path, name in _naming_files(numbered, formats).items():
            path.replace(numbered.with_name(name))
            del kinds[path]
    # A data.yaml is never read as labels, since it can name any folder on this machine.
    if classes := next((path for path in kinds if formats.get(path) is LabelFormat.YOLO_CLASSES), None):
        raise InputError(classes.name, "only names classes", "Upload it together with one image's labels.")

    files = {kind: path for path, kind in kinds.items()}
    if len(files) < len(kinds):
        raise InputError("the upload", "has two files of one kind", "Upload one image at a time.")
    if numbered and formats[numbered] is LabelFormat.YOLO and (photo := files.get(PHOTO)):
        # YOLO's boxes are fractions of the photo that has the labels' name.
        files[PHOTO] = photo.replace(numbered.with_suffix(photo.suffix.lower()))
    return files


def _naming_files(numbered: Path, formats: dict[Path, LabelFormat | None]) -> dict[Path, str]:
    """The uploads that name the classes of `numbered`, each with the file name that its reader looks for."""
    own_format = formats[numbered]
    assert own_format is not None
    if own_format is LabelFormat.VRD:
        names = {path: path.name for path in formats if path.name in (vrd.OBJECTS, vrd.PREDICATES)}
    elif own_format is LabelFormat.YOLO:
        names = {
            path: "data.yaml" if path.suffix.lower() in (".yaml", ".yml") else "classes.txt"
            for path in formats
            if formats[path] is LabelFormat.YOLO_CLASSES
        }
    else:
        names = {path: path.name for path in formats if formats[path] is LabelFormat.COCO}
    needed = 2 if own_format is LabelFormat.VRD else 1
    if len(names) != needed or numbered.name in names.values():
        remedy = f"Upload it together with {_NAMED_BY[own_format]}."
        raise InputError(numbered.name, "gives its classes only as numbers", remedy)
    return names


def _kind_of(path: Path, remedy: str) -> str:
    """A table or an archive could name other files on this machine, so neither is taken."""
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise InputError(path.name, "is empty", remedy)
    kind = None if start.startswith(_REFUSED_STARTS) else _kind_by_name(path)
    if not kind or (kind != PHOTO and find_sources([path]).photos):
        raise InputError(path.name, "is not a file that this page takes", remedy)
    if kind == PHOTO and _pixels(path) > MAX_MEGAPIXELS * 10**6:
        raise InputError(path.name, f"has more than {MAX_MEGAPIXELS} million pixels", "Scale it down.")
    return kind


def _kind_by_name(path: Path) -> str | None:
    if is_photo(path):
        return PHOTO
    suffix = path.suffix.lower()
    if suffix in (".txt", ".xml", ".yaml", ".yml", ".names", ".labels"):  # These could be anything.
        return SCENE if label_format(path) else None
    return _KINDS.get(suffix) or (PHOTO if _is_photo_by_content(path) else None)


def _is_photo_by_content(path: Path) -> bool:
    if is_archive(path) or is_tar(path) or is_table(path):
        return False
    with suppress(InputError):
        return bool(find_sources([path]).photos)
    return False


def _pixels(path: Path) -> int:
    """By the header. Whatever else is wrong with the file, `read_photo` names it."""
    with suppress(InputError):
        width, height = photo_size(path)
        return width * height
    return 0
