"""Joint encoders, whose word states have already looked at the photo."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from torch import Tensor

from dcgcn_preprocess.encoders.pretrained import Pretrained


class Reading(NamedTuple):
    """What a `JointEncoder` makes of one question about a photo.

    Attributes:
        states: A vector for each token, `[tokens, width]`.
        spans: For each token, its start and end in the question's text, as for a slice.
        summary: One vector for the whole question, `[width]`.
        answers: If the network also answers by itself: its likeliest answers, each with the log of its
            chance.
    """

    states: Tensor
    spans: Sequence[tuple[int, int]]
    summary: Tensor
    answers: Mapping[str, float] = MappingProxyType({})


class JointEncoder:
    """The base class of a network that reads a question together with its photo, as BLIP does. Set `side`,
    and write `look` and `read`.

    Attributes:
        side: Each photo is resized to a square of this many pixels.
        pretrained.device: The device that your network must run on.
    """

    side: int

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained

    def look(self, pixels: Tensor) -> Tensor:
        """Turn RGB pixels `[B, 3, side, side]`, from 0 to 1, into patches `[B, P, C]`, which are cached."""
        raise NotImplementedError

    def read(self, patches: Sequence[Tensor], questions: Sequence[Sequence[str]]) -> list[Reading]:
        """Return a `Reading` of every question, in order.

        `patches` has a tensor `[P, C]` for each photo, and `questions` has the list of questions about each
        photo.
        """
        raise NotImplementedError

    def answer_vectors(self, answers: Sequence[str]) -> Tensor | None:
        """Write this and `proposals` if the network scores given answers, and its readings have no `answers`.

        Return `[2, answers, width + 1]`: the output weights of each answer's first token and of its last,
        with the bias at the end. They turn a reading's `summary` into that token's logit.
        """
        return None

    def proposals(self, summaries: Tensor) -> set[str]:
        """Suggest answers for the questions with these summaries `[Q, width]`."""
        return set()


def own_answers(encoder: JointEncoder, reading: Reading) -> Mapping[str, float]:
    """The reading's answers. If it has none, the encoder's proposals for it, by their first tokens."""
    if reading.answers or not (texts := sorted(encoder.proposals(reading.summary[None]))):
        return reading.answers
    if (vectors := encoder.answer_vectors(texts)) is None:
        return {}
    logits = vectors[0, :, :-1] @ reading.summary.to(vectors) + vectors[0, :, -1]
    return dict(zip(texts, logits.log_softmax(dim=0).tolist(), strict=True))
