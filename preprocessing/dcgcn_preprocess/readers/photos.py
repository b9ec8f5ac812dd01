"""Photos, as cameras and browsers save them."""

import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.limits import MAX_PIXELS
from dcgcn_preprocess.readers.files import DOWNLOAD_AGAIN, open_binary, read_head

_FORMATS = ("JPEG", "PNG", "WEBP")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow warns from 89 million pixels on; our own limit takes the place of that.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_photo(path: Path) -> Image.Image:
    """The photo upright and in RGB, with white behind anything transparent."""
    with open_binary(path) as stream:
        try:
            photo = Image.open(stream, formats=_FORMATS)
            if photo.width * photo.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            photo.load()
            return upright_rgb(photo)
        except Image.DecompressionBombError as error:
            raise InputError(path, f"has more than {MAX_PIXELS:,} pixels", "Scale it down.") from error
        except UnidentifiedImageError as error:
            read_head(path, 1024)
            raise InputError(path, "is not a JPEG, PNG or WebP photo", "Save it as one.") from error
        except Exception as error:  # Pillow's decoders raise many kinds
            raise InputError(path, f"is cut short or damaged ({error})", DOWNLOAD_AGAIN) from error


def upright_rgb(photo: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the other tags, and so fails on a camera's odd ones."""
    turn = _TURNS.get(photo.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is None:
        return _to_rgb(photo)
    turned = _to_rgb(photo).transpose(turn)
    turned.info = {}  # so that nothing turns it again
    return turned


def _to_rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo if photo.mode == "RGB" else photo.convert("RGB")
