"""What regions must satisfy before they enter a cache."""

import numpy as np

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.image_graph import check_boxes
from dcgcn_preprocess.limits import MAX_FEATURE_WIDTH
from dcgcn_preprocess.records import Regions

_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)


def check_regions(regions: Regions, place: str) -> None:
    check_boxes(regions.boxes, place)
    if not all(0 < side < 2**32 for side in regions.size):
        raise InputError(place, f"the image's size is {regions.size}", "Give its width and height in pixels.")
    features = regions.features
    if not 0 < features.shape[1] <= MAX_FEATURE_WIDTH:
        raise InputError(
            place, f"the features are {features.shape[1]:,} wide", f"The limit is 1 to {MAX_FEATURE_WIDTH:,}."
        )
    largest = np.maximum(features.max(), -features.min())
    if not np.isfinite(largest):
        region = (~np.isfinite(features)).any(axis=1).argmax()
        raise InputError(place, f"region {region} holds NaN or infinity", "Extract or download it again.")
    if largest > _LARGEST_FLOAT16:
        raise InputError(
            place,
            f"the value {largest:g} is beyond float16, in which features are stored",
            f"Scale the features to within {_LARGEST_FLOAT16:,.0f}.",
        )
