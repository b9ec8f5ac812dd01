"""Where an image's boxes lie on a photo that was given only to be drawn behind them."""

import math

import numpy as np
from PIL import Image

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.api.images import DrawnBoxes, ImageInput

_SHAPE_TOLERANCE = 0.03  # Aspect ratios that differ by at most this share count as the same shape.
_OVERHANG_PIXELS = 1  # A box that reaches this far beyond a photo still fits it.
_MOST_OVERHANG = 0.1  # of a side. A detector's boxes may reach a little beyond their photo.
_UNIT_SQUARE = 1, 1  # the size that the readers give to fractions of an image whose size is unknown


def on_photo(image: ImageInput, photo: Image.Image) -> ImageInput:
    """The image with this photo, which may then be scaled down. The model's input stays as it is."""
    boxes, size = image.regions.boxes, stated_size(image)
    cautions = image.cautions
    if not boxes.any():
        size = photo.size
    elif size == _UNIT_SQUARE:
        boxes = boxes * np.array(photo.size * 2, np.float32)
        size = photo.size
    elif not image.is_sized:
        _require_inside(image, photo)
        size = photo.size
    elif not _have_one_shape(size, photo.size):
        # A photo of the stated shape is a scaled copy. If the boxes fit another, the stated size is wrong.
        if fits(image, photo):
            size = photo.size
        cautions = (*cautions, _other_shape(image, photo, is_stretched=size != photo.size))
    return image._replace(photo=photo, drawn=DrawnBoxes(boxes, size), cautions=cautions)


def stated_size(image: ImageInput) -> tuple[int, int]:
    """The width and height that came with the regions, or else their extent."""
    width, height = image.regions.sizes[0].tolist()
    return width, height


def fits(image: ImageInput, photo: Image.Image) -> bool:
    far_corners = image.regions.boxes[:, 2:]
    return bool((far_corners <= np.array(photo.size) + _OVERHANG_PIXELS).all())


def _have_one_shape(size: tuple[int, int], other: tuple[int, int]) -> bool:
    return math.isclose(size[0] / size[1], other[0] / other[1], rel_tol=_SHAPE_TOLERANCE)


def _require_inside(image: ImageInput, photo: Image.Image) -> None:
    """Without a size, nothing says by how much such boxes would have to shrink."""
    width, height = stated_size(image)
    if max(width / photo.width, height / photo.height) > 1 + _MOST_OVERHANG:
        raise InputError(
            image.name or "the image",
            f"has no size, and its boxes reach to {width} x {height}, "
            f"beyond the photo's {photo.width} x {photo.height}",
            "Give the photo that the boxes were found in, or add that photo's width and height to the file.",
        )


def _other_shape(image: ImageInput, photo: Image.Image, is_stretched: bool) -> str:
    width, height = stated_size(image)
    drawn = "on the photo stretched to that size" if is_stretched else "in the photo's pixels"
    return (
        f"{image.name or 'the image'} is {width} x {height} by its features, "
        f"but the photo is {photo.width} x {photo.height}, another shape. "
        f"The boxes are drawn {drawn}. Check that it is the right photo, and the size in the file"
    )
