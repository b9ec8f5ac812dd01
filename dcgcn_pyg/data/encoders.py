"""What a model must know of the pretrained networks that read its photos."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct
from torch import Tensor

from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.encoders.things import THINGS

if TYPE_CHECKING:
    from dcgcn_preprocess.encoders.owlvit import OwlDetector


class Encoders(Struct, frozen=True):
    """The pretrained networks behind a feature set. A network that it lacks has a width of 0.

    Attributes:
        detector, detector_revision: The detector's name on the hub, and its commit there.
        key_width: The width of the detector's keys, for `RegionParts.split`.
        joint_width: The width of the joint encoder's states.
        tiles: How many of each photo's last regions are fixed tiles, and no detections.
    """

    detector: str = ""
    detector_revision: str = ""
    key_width: int = 0
    joint_width: int = 0
    tiles: int = 0

    @property
    def detector_names(self) -> Sequence[str]:
        """The everyday things that the detector looked for. It is empty without a detector."""
        return THINGS if self.detector else ()

    def detector_queries(self, texts: Sequence[str]) -> Tensor:
        """Return `[texts, key_width]` on the CPU. Each text is encoded once.

        A query times a region's key is the logit that the region shows the text.
        """
        return _detector(self.detector, self.detector_revision).queries(texts)


@lru_cache(maxsize=1)
def _detector(name: str, revision: str) -> "OwlDetector":
    from dcgcn_preprocess.encoders.owlvit import OwlDetector

    return OwlDetector(Pretrained(revisions={name: revision} if revision else {}), name)
