"""What a model must know of the pretrained networks that read its photos."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

from msgspec import Struct
from torch import Tensor

from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.encoders.things import THINGS


class Encoders(Struct, frozen=True):
    """The pretrained networks behind a feature set. A network that it lacks has a width of 0.

    Attributes:
        detector, detector_revision: What to give `load_detector`.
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


class Detector(Protocol):
    def queries(self, phrases: Sequence[str]) -> Tensor: ...


@lru_cache(maxsize=1)
def load_detector(name: str, revision: str = "") -> Detector:
    """Return a detector on the CPU, whose `queries(texts)` are `[texts, key_width]`.

    A query times a region's key is the logit that the region shows the text. Each text is encoded once.
    """
    from dcgcn_preprocess.encoders.owlvit import OwlDetector

    return OwlDetector(Pretrained(revisions={name: revision} if revision else {}), name)
