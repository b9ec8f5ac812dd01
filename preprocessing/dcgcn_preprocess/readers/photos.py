"""Photos, as cameras and browsers save them."""

import io
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_PHOTO_BYTES, MAX_PIXELS
from dcgcn_preprocess.readers import dicom
from dcgcn_preprocess.readers.faults import as_damage
from dcgcn_preprocess.readers.files import open_binary, read_whole, refuse_failed_download
from dcgcn_preprocess.readers.levels import stretched, value_range
from dcgcn_preprocess.readers.photo_signatures import DICOM_SIGNATURE, SIGNATURE_BYTES

pillow_heif.register_heif_opener()

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "HEIF")
_NAMED = "JPEG, PNG, WebP, TIFF, BMP, HEIC, AVIF or DICOM"
_TOO_LARGE = f"has more than {MAX_PIXELS:,} pixels", "Scale it down."
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)  # the orientations that swap width and height
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")


def read_photo(path: Path) -> Image.Image:
    """The photo upright and in RGB, with white behind anything transparent."""
    return decode_photo(read_whole(path, MAX_PHOTO_BYTES), path)


def photo_size(path: Path) -> tuple[int, int]:
    """The width and height of the upright photo, from its header alone."""
    with open_binary(path) as stream, as_damage(path, Exception):
        is_dicom = DICOM_SIGNATURE.match(stream.read(SIGNATURE_BYTES))
        stream.seek(0)
        if is_dicom:
            return dicom.size_of(stream, path)
        photo = Image.open(stream, formats=_FORMATS)
        # To find a PNG's late EXIF, Pillow would decode all of it.
        has_exif = photo.format != "PNG" or "exif" in photo.info
        is_sideways = has_exif and photo.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
        if is_sideways and photo.format != "TIFF":  # Pillow reports a TIFF's size upright already.
            return photo.height, photo.width
        return photo.size


def decode_photo(content: bytes | bytearray, place: object) -> Image.Image:
    with as_damage(place, Exception):  # Pillow's decoders raise many kinds
        if DICOM_SIGNATURE.match(content):
            return _dicom_photo(content, place)
        try:
            photo = Image.open(io.BytesIO(content), formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise InputError(place, *_TOO_LARGE) from error
        except UnidentifiedImageError as error:
            refuse_failed_download(bytes(content[:1024]), 1024, place)
            raise InputError(place, f"is not a {_NAMED} photo", "Save it as one.") from error
        if photo.width * photo.height > MAX_PIXELS:
            raise InputError(place, *_TOO_LARGE)
        if photo.format == "TIFF" and getattr(photo, "is_animated", False):
            raise InputError(place, "holds several pages", "Save the one that the questions are about.")
        return upright_rgb(_loaded(photo, content))


def _dicom_photo(content: bytes | bytearray, place: object) -> Image.Image:
    width, height = dicom.size_of(io.BytesIO(content), place)
    if width * height > MAX_PIXELS:
        raise InputError(place, *_TOO_LARGE)
    return Image.fromarray(dicom.shown_pixels(io.BytesIO(content), place)).convert("RGB")


def photo_bytes(photo: Image.Image, place: str) -> bytes:
    """A PIL image as a file without loss, the same every time."""
    if photo.width * photo.height > MAX_PIXELS:
        raise InputError(place, *_TOO_LARGE)
    with as_damage(place, OSError, ValueError):
        upright_rgb(photo).save(file := io.BytesIO(), "BMP", dpi=(96, 96))
    return file.getvalue()


def _loaded(photo: Any, content: bytes | bytearray) -> Image.Image:
    """Of 16-bit colour, Pillow keeps the upper bytes, which are nearly empty where a camera fills 12 bits.

    Told of the other byte order, it gives the lower ones.
    """
    tiles = list(photo.tile)
    layouts = [(tile.args,) if isinstance(tile.args, str) else tile.args for tile in tiles]
    photo.load()
    if not (layouts and isinstance(layouts[0], tuple) and _DEEP_COLOUR.fullmatch(str(layouts[0][0]))):
        return photo
    mode = layouts[0][0]
    is_little = mode.endswith("L") or (mode.endswith("N") and sys.byteorder == "little")
    lower: Any = Image.open(io.BytesIO(content), formats=_FORMATS)
    swapped = ((mode[:-1] + "LB"[is_little], *layout[1:]) for layout in layouts)
    lower.tile = [
        tile._replace(args=args if args[1:] else args[0]) for tile, args in zip(tiles, swapped, strict=True)
    ]
    pixels = np.array(photo)
    values = pixels[..., :3].astype(np.uint16) << 8 | np.asarray(lower)[..., :3]
    bits = max(int(value_range(values.max(axis=2))[1]).bit_length(), 8)
    pixels[..., :3] = (values >> (bits - 8)).clip(max=255)
    photo.frombytes(Image.fromarray(pixels).tobytes())
    return photo


def upright_rgb(photo: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the other tags, and so fails on a camera's odd ones."""
    turn = _TURNS.get(photo.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is None:
        return _to_rgb(photo)
    turned = _to_rgb(photo).transpose(turn)
    turned.info = {}  # so that nothing turns it again
    return turned


def _to_rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith(("I", "F")):  # Pillow would clip deep grey to white.
        photo = Image.fromarray(stretched(np.asarray(photo)))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo if photo.mode == "RGB" else photo.convert("RGB")
