"""The parts of a region's features, where a detector found the regions."""

from typing import Any, NamedTuple

COLOURS = 27  # the points of a 3 x 3 x 3 grid over RGB


class RegionParts(NamedTuple):
    """The features of a photo's regions, divided by where they come from. Make one with `RegionParts.split`.

    The parts are NumPy arrays or tensors, with any leading axes. A cache stores them side by side, in this
    order.

    Attributes:
        appearance: The image encoder's description of each region, `[..., width]`.
        colours: The colours in the middle of each region, as shares of the points of a 3 x 3 x 3 grid over
            RGB, `[..., 27]`.
        keys: The detector's vector for each region, `[..., key_width]`. Its dot product with the detector's
            query for a phrase is the logit that the region shows that phrase.
    """

    appearance: Any
    colours: Any
    keys: Any

    @classmethod
    def split(cls, features: Any, key_width: int) -> "RegionParts":
        """Divide `features` along the last axis, without copying.

        Without a detector, `key_width` is 0, and then `colours` and `keys` have width 0.
        """
        keys_start = features.shape[-1] - key_width
        colours_start = keys_start - COLOURS if key_width else keys_start
        if key_width < 0 or colours_start < 0:
            raise ValueError(
                f"features of width {features.shape[-1]} cannot hold {COLOURS} colours "
                f"and a key of width {key_width}"
            )
        return cls(
            appearance=features[..., :colours_start],
            colours=features[..., colours_start:keys_start],
            keys=features[..., keys_start:],
        )
