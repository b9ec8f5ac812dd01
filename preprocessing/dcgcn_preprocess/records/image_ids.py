"""One id space for images, however a file spells them."""

import re
import unicodedata
from itertools import takewhile
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_IMAGE_ID_BYTES

COMMON_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp")
PHOTO_SUFFIXES = (
    *COMMON_PHOTO_SUFFIXES,
    ".jfif",
    ".jpe",
    ".heic",
    ".heif",
    ".avif",
    ".dcm",
    ".dicom",
    ".ima",
)
_ANY_SUFFIX = "|".join(map(re.escape, (*PHOTO_SUFFIXES, ".npz", ".npy")))
_SUFFIXES = re.compile(f"({_ANY_SUFFIX}){{1,3}}$", re.IGNORECASE)
# The trailing ".0" is what a spreadsheet makes of a whole number. "42.000" may mean 42,000, so it stays text.
_NUMBER = re.compile(r"(?:COCO_(?:train|val|test)[0-9]{4}_)?([0-9]+)(?:\.00?)?", re.IGNORECASE)
# What a spreadsheet leaves in place of an id: 4.59E+05, 458,752, 42,0, #REF! or N/A.
_SPREADSHEET_DAMAGE = re.compile(
    r"[0-9]([.,][0-9]+)?E\+[0-9]+|[0-9]{1,3}([,'\u2019\s][0-9]{3})+(\.0+)?|[0-9]+,0+|#[A-Z/0]+[!?]|#?N/A",
    re.IGNORECASE,
)
_ALIAS_MARK = "#id/"
_LONGEST_NAME = 1_000
_UNREADABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff\ufffd]")


def canonical_image_id(name: object) -> str:
    """`COCO_val2014_000000000042.jpg`, `000000000042` and `42` give "42"; any other file gives its stem."""
    if type(name) is int:
        return str(name)
    stem = _SUFFIXES.sub("", str(name).strip().replace("\\", "/").rpartition("/")[2])
    number = _NUMBER.fullmatch(stem)
    # macOS stores an accent in a file name apart from its letter.
    return (number[1].lstrip("0") or "0") if number else unicodedata.normalize("NFC", stem)


def name_parts(name: object) -> tuple[str, ...]:
    """The stem, and then the folders from the innermost out. COCO's names are unique without theirs."""
    *folders, last = str(name).strip().replace("\\", "/").split("/")
    folders = [] if last.upper().startswith("COCO_") else folders[::-1]
    kept = (folder for folder in takewhile("..".__ne__, folders) if folder not in ("", "."))
    return canonical_image_id(last), *(unicodedata.normalize("NFC", folder) for folder in kept)


def has_folders(name: object) -> bool:
    return isinstance(name, str) and ("/" in name or "\\" in name)


def is_photo_name(name: object) -> bool:
    return str(name).lower().endswith(PHOTO_SUFFIXES)


def says_more_than_its_id(name: object) -> bool:
    """Folders tell namesakes apart, and `7.jpg` is a file where `7` may be an alias."""
    return has_folders(name) or (is_photo_name(name) and canonical_image_id(name).isdigit())


def alias_of(image_id: str, file: Path) -> str:
    """An id that holds only within one file, such as COCO's, as a path: `/data/boxes.json#id/7`."""
    return f"{file.absolute()}{_ALIAS_MARK}{image_id}"


def is_alias(name: str) -> bool:
    return _ALIAS_MARK in name


def inside(folder: str, name: str) -> str:
    """The name may repeat the folder's last parts, as `images/0.png` does in `train/images`."""
    if not folder:
        return name
    outer, inner = (text.replace("\\", "/").strip("/").split("/") for text in (folder, name))
    repeated = max(size for size in range(len(inner)) if not size or outer[-size:] == inner[:size])
    return "/".join([*outer, *inner[repeated:]])


def identifier(value: object, name: str, place: str) -> int | str:
    """An id or a file's name, as a record gives it."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if type(value) is int and abs(value) < 2**63:
        return value
    if value is None or value != value or (isinstance(value, str) and not value.strip()):
        raise InputError(place, f"has no {name}", "Add one, or remove the record.")
    if not isinstance(value, str):
        raise InputError(
            place, f"the {name} is {value!r:.60}", "Use text, or a whole number of up to 18 digits."
        )
    if len(value) > _LONGEST_NAME:
        problem = f"the {name} has {len(value):,} characters, and begins {value[:40]!r}"
        raise InputError(place, problem, "Give an id or a file's name there.")
    refuse_spreadsheet_damage(value, name, place)
    return value


def checked_image_id(name: int | str, place: str) -> str:
    """The canonical id of a name read from a file."""
    if isinstance(name, str):
        refuse_spreadsheet_damage(name, "image id", place)
    return usable_id(canonical_image_id(name), place)


def usable_id(image_id: str, place: str) -> str:
    if not image_id:
        raise InputError(place, "the image id is empty", "Give the image's number or file name.")
    if _UNREADABLE.search(image_id):
        raise InputError(place, f"the image id {image_id[:60]!a} is not printable UTF-8", "Rename the image.")
    if len(image_id.encode()) > MAX_IMAGE_ID_BYTES:
        raise InputError(place, f"the image id is over {MAX_IMAGE_ID_BYTES} bytes long", "Rename the image.")
    return image_id


def refuse_spreadsheet_damage(text: str, meaning: str, place: str) -> None:
    if _SPREADSHEET_DAMAGE.fullmatch(text):
        problem = f"the {meaning} {text[:60]!r} looks rewritten by a spreadsheet"
        raise InputError(place, problem, "Format the column as text, fill in the ids, and save it again.")
