"""One id space for images, however a file spells them."""

import re

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_SUFFIXES = re.compile(r"(\.(jpe?g|png|webp|npz|npy))+$", re.IGNORECASE)
# The trailing ".0" is what a spreadsheet makes of a whole number.
_NUMBER = re.compile(r"(?:COCO_(?:train|val|test)[0-9]{4}_)?([0-9]+)(?:\.0+)?", re.IGNORECASE)


def canonical_image_id(name: object) -> str:
    """`COCO_val2014_000000000042.jpg`, `000000000042` and `42` give "42"; any other file gives its stem."""
    stem = _SUFFIXES.sub("", str(name).strip().replace("\\", "/").rpartition("/")[2])
    number = _NUMBER.fullmatch(stem)
    return (number[1].lstrip("0") or "0") if number else stem
