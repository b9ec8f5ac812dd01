"""How the files of photos begin, and which of them need a look inside to be told."""

import re
from pathlib import PurePath

SIGNATURE_BYTES = 132
DICOM_SIGNATURE = re.compile(rb".{128}DICM", re.DOTALL)
_SIGNATURES = (
    rb"\xff\xd8\xff",  # JPEG
    rb"\x89PNG",
    rb"RIFF....WEBP",
    rb"II\*\x00|MM\x00\*",  # TIFF
    rb"BM....\x00{4}",
    rb"....ftyp(?:hei[cxms]|hev[cx]|mif1|avif)",  # HEIC and AVIF
    DICOM_SIGNATURE.pattern,
)
PHOTO_SIGNATURE = re.compile(b"|".join(_SIGNATURES), re.DOTALL)
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{0,6}", re.IGNORECASE)


def has_no_extension(path: PurePath) -> bool:
    """As `IM0001`, or a DICOM id such as `1.2.840.5`. DICOMDIR is only the list of a disc's images.

    Any other file is taken at its word: a camera's raw file begins as a TIFF, but gives only its thumbnail.
    """
    return not _EXTENSION.fullmatch(path.suffix) and path.name.upper() != "DICOMDIR"
