"""One id space for images, however a file spells them."""

import re

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.limits import MAX_IMAGE_ID_BYTES

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_SUFFIXES = re.compile(r"(\.(jpe?g|png|webp|npz|npy))+$", re.IGNORECASE)
# The trailing ".0" is what a spreadsheet makes of a whole number.
_NUMBER = re.compile(r"(?:COCO_(?:train|val|test)[0-9]{4}_)?([0-9]+)(?:\.0+)?", re.IGNORECASE)


def canonical_image_id(name: object) -> str:
    """`COCO_val2014_000000000042.jpg`, `000000000042` and `42` give "42"; any other file gives its stem."""
    stem = _SUFFIXES.sub("", str(name).strip().replace("\\", "/").rpartition("/")[2])
    number = _NUMBER.fullmatch(stem)
    return (number[1].lstrip("0") or "0") if number else stem


def checked_image_id(name: object, place: str) -> str:
    """The canonical id of a name read from a file, which may be anything."""
    text = str(name)
    image_id = canonical_image_id(text[-4 * MAX_IMAGE_ID_BYTES :])
    if not image_id:
        raise InputError(place, "the image id is empty", "Give the image's number or file name.")
    if not image_id.isprintable() or "\N{REPLACEMENT CHARACTER}" in image_id:
        raise InputError(place, f"the image id {image_id[:60]!a} is not printable UTF-8", "Rename the image.")
    if len(image_id.encode()) > MAX_IMAGE_ID_BYTES:
        raise InputError(place, f"the image id is over {MAX_IMAGE_ID_BYTES} bytes long", "Rename the image.")
    return image_id
