"""A DICOM image as a viewer first shows it: rescaled, through its own window, and with its polarity."""

from typing import IO, Any

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.levels import stretched

_EXPORT = "Export the picture that the questions are about as PNG."
_DEFLATED = b"1.2.840.10008.1.2.1.99"  # pydicom would unpack such a file whole, whatever its size.
_META_BYTES = 2**12
# An enhanced image keeps its rescaling and its window in these groups, for all frames or for each.
_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_GROUPED = ("PixelValueTransformationSequence", "FrameVOILUTSequence")
_BEYOND_ANY_WINDOW = np.array([-1e30, 1e30])


def size_of(stream: IO[bytes], place: object) -> tuple[int, int]:
    """The width and height, from the header alone."""
    from pydicom import dcmread

    if _DEFLATED in stream.read(_META_BYTES):
        raise InputError(place, "is a deflated DICOM file", _EXPORT)
    stream.seek(0)
    header = dcmread(stream, stop_before_pixels=True)
    if not header.get("Rows"):
        raise InputError(place, "is a DICOM file without an image, such as a report", "Leave it out.")
    return header.Columns, header.Rows


def shown_pixels(stream: IO[bytes], place: object) -> np.ndarray:
    """uint8, as `[height, width]` or `[height, width, 3]`."""
    from pydicom import dcmread
    from pydicom.pixels import apply_color_lut, get_decoder

    image = dcmread(stream)
    if (frames := int(image.get("NumberOfFrames") or 1)) > 1:
        raise InputError(place, f"holds {frames:,} frames", _EXPORT)
    syntax = image.file_meta.TransferSyntaxUID
    undecodable = f"is compressed as {syntax.name}, which no installed decoder reads"
    if not get_decoder(syntax).is_available:
        raise InputError(place, undecodable, "Run `pip install python-gdcm`.")
    try:
        stored = image.pixel_array  # Colours come as RGB.
    except RuntimeError as error:
        raise InputError(place, f"is damaged, or {undecodable}", _EXPORT) from error
    if image.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, image)[..., :3]
        return _as_bytes(colours / np.iinfo(colours.dtype).max)
    if stored.ndim == 3:
        return _as_bytes(stored / (2**image.BitsStored - 1))
    grey = _grey_levels(stored, image)
    # An X-ray may say it in both ways, which means one inversion.
    is_inverse = (
        image.PhotometricInterpretation == "MONOCHROME1" or image.get("PresentationLUTShape") == "INVERSE"
    )
    return 255 - grey if is_inverse else grey


def _grey_levels(stored: np.ndarray, image: Any) -> np.ndarray:
    """Through the first lookup table or window. Without either, deep values are stretched."""
    from pydicom.pixels import apply_modality_lut, apply_windowing

    _lift_grouped_settings(image)
    values = apply_modality_lut(stored, image)
    if tables := image.get("VOILUTSequence"):
        return _looked_up(values, tables[0], image.file_meta.TransferSyntaxUID.is_little_endian)
    if _has_window(image):
        with np.errstate(over="ignore"):
            darkest, brightest = apply_windowing(_BEYOND_ANY_WINDOW, image)
            return _as_bytes((apply_windowing(values, image) - darkest) / (brightest - darkest))
    if values.dtype == np.uint8 and image.BitsStored == 8:
        return values
    if (padding := image.get("PixelPaddingValue")) is not None:  # the value outside the scanned circle
        values = np.where(stored == padding, np.nan, values)
    return stretched(values)


def _lift_grouped_settings(image: Any) -> None:
    for group in (group for name in _GROUPS for group in image.get(name) or ()):
        for settings in (settings for name in _GROUPED for settings in group.get(name) or ()):
            image.update(settings)


def _has_window(image: Any) -> bool:
    """Some files leave its fields empty, or give it a width of 0."""
    return image.get("WindowCenter") is not None and bool(np.ravel(image.get("WindowWidth"))[0])


def _looked_up(values: np.ndarray, table: Any, is_little_endian: bool) -> np.ndarray:
    """pydicom's `apply_voi` wraps around in a table of 8 bits that has over 256 entries."""
    _, first_value, bits = table.LUTDescriptor
    levels = table.LUTData
    if isinstance(levels, bytes):
        levels = np.frombuffer(levels, "<u2" if is_little_endian else ">u2")
    positions = values.round().astype(np.int64) - first_value
    return _as_bytes(np.take(levels, positions, mode="clip") / (2**bits - 1))


def _as_bytes(fractions: np.ndarray) -> np.ndarray:
    return (255 * fractions).round().clip(0, 255).astype(np.uint8)
