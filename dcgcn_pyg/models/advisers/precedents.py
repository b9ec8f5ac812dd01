"""Remembers training questions, and answers a new one as those most like it were answered.

With a few thousand questions, this errs in other places than a network does, so the two do better together.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import Encoders, TrainingSet, VocabularyAxis, VQABatch, record_loss

from .briefs import Briefing
from .head import damped
from .soft_scene import NEVER

WIDTH = 96  # Each aspect keeps this many principal components.
FIRST_SHARPNESS = 1.5  # the log of an aspect's weight on its cosine
RATE = 25  # Its few weights have far to go, so they learn this much faster.
# This is added to the right answer's chance, so that a question without precedent teaches nothing.
UNEXPLAINED = 0.02
FIRST_TRUST = (0.6, 0.0)
LEAST_SUPPORT = -7.0
SUPPORT_SCALE = 1.5
# A question is foreign if it has less support than the first share of training's, and familiar from the
# second.
UNUSUAL_SHARES = (0.05, 0.2)
MOMENTUM = 0.1  # of the running estimates of those two quantiles
LEAST_RAMP = 0.1


class Ruling(NamedTuple):
    votes: Tensor  # [Q, listed answers], to be added to the logits
    familiarity: Tensor  # [Q, 1]: below 0 for a foreign question, and above 1 for a familiar one


class Aspects(NamedTuple):
    """In what two questions about photos can be alike. Each is `[Q, width]`, where the width may be 0."""

    answer: Tensor  # the joint encoder's state before it answers
    reading: Tensor  # its mean word state
    words: Tensor
    subject: Tensor  # the detector's key of the region that the question points at
    photo: Tensor


def aspects_of(batch: VQABatch, briefing: Briefing, words: Tensor, appearance: Tensor) -> Aspects:
    """From the vectors of the `words` `[W, width]`, and the regions' `appearance` `[R, width]`."""
    assert batch.grounding is not None
    keys = batch.features[:, appearance.size(1) :].to(words)
    return Aspects(
        answer=batch.grounding.summaries.to(words),
        reading=batch.words.pool(batch.grounding.states.to(words))[0],
        words=batch.words.pool(words)[0],
        subject=batch.regions.pool(keys, briefing.subject_scores)[0],
        photo=batch.regions.pool(appearance)[0],
    )


class Precedents(nn.Module):
    centre: Tensor  # [the aspects' widths together]
    components: Tensor  # [the same, WIDTH]
    keys: Tensor  # [n, Aspects * WIDTH]
    answers: Tensor  # [n]: a place in the run's list, or -1 for a row that is not used
    photos: Tensor  # [n]: a hash of each one's photo
    low_support: Tensor  # [UNUSUAL_SHARES]

    def __init__(
        self, count: int, encoders: Encoders, text_width: int, feature_width: int, hidden: int
    ) -> None:
        super().__init__()
        joint, keys = encoders.joint_width, encoders.key_width
        self._widths = [joint, joint, text_width, keys, feature_width - keys]
        self.register_buffer("centre", torch.zeros(sum(self._widths)))
        self.register_buffer("components", torch.zeros(sum(self._widths), WIDTH))
        self.register_buffer("keys", torch.zeros(count, len(Aspects._fields) * WIDTH))
        self.register_buffer("answers", torch.full((count,), -1))
        self.register_buffer("photos", torch.zeros(count, dtype=torch.long))
        self.register_buffer("low_support", torch.full((len(UNUSUAL_SHARES),), LEAST_SUPPORT))
        self.sharpness = nn.Parameter(torch.full((len(Aspects._fields),), FIRST_SHARPNESS))
        self.trust = damped(hidden, 2, first=FIRST_TRUST)

    def parameter_groups(self) -> list[dict[str, object]]:
        return [{"params": [self.sharpness], "lr_factor": RATE, "weight_decay": 0}]

    def vocabulary_axes(self) -> list[VocabularyAxis]:
        return [VocabularyAxis(name, "questions") for name in ("keys", "answers", "photos")]

    def fill(
        self,
        aspects: Aspects,
        answers: Tensor,
        photos: Tensor,
        data: TrainingSet,
        inherited: Mapping[str, Tensor],
    ) -> None:
        """With `--init`, the source's precedents take the rows that are left. `inherited` are its weights."""
        old = {
            name.removeprefix("precedents."): each
            for name, each in inherited.items()
            if name.startswith("precedents.")
        }
        if old:
            self.centre.copy_(old["centre"])
            self.components.copy_(old["components"])
        else:
            self._fit(aspects)
        keys = functional.normalize(self._keys_of(aspects), dim=2).flatten(1)
        if old and data.source:
            places = torch.tensor([*map(data.vocabulary.answer_id, data.source.answers), -1])
            keys = torch.cat([keys, old["keys"]])
            answers = torch.cat([answers, places[old["answers"]]])
            photos = torch.cat([photos, old["photos"]])
        for buffer, values in ((self.keys, keys), (self.answers, answers), (self.photos, photos)):
            buffer[: len(values)] = values[: len(buffer)]

    def _fit(self, aspects: Aspects) -> None:
        """Finds the principal components of each aspect."""
        joined = torch.cat(aspects, dim=1)
        self.centre.copy_(joined.mean(dim=0))
        centred = (joined - self.centre).split(self._widths, dim=1)
        for own, components in zip(centred, self.components.split(self._widths), strict=True):
            found = torch.linalg.eigh(own.T @ own).eigenvectors.flip(1)[:, :WIDTH]
            components[:, : found.size(1)] = found

    def _keys_of(self, aspects: Aspects) -> Tensor:
        """`[Q, Aspects, WIDTH]`. A key is shorter than 1 by what the training questions never varied in."""
        parts = zip(
            aspects, self.centre.split(self._widths), self.components.split(self._widths), strict=True
        )
        return torch.stack(
            [functional.normalize(own - mean, dim=1) @ axes for own, mean, axes in parts], dim=1
        )

    def forward(self, batch: VQABatch, aspects: Aspects, briefing: Briefing, question: Tensor) -> Ruling:
        """`question` `[Q, hidden]` sets the weight of the votes."""
        is_hidden = self.answers < 0
        if self.training:  # It must learn what helps on a new photo.
            is_hidden = is_hidden | (briefing.photos[:, None] == self.photos)
        keys = self._keys_of(aspects)
        cosines = functional.normalize(keys, dim=2).transpose(0, 1) @ self._keys_by_aspect
        lengths = keys.norm(dim=2)
        likeness = self._likeness(cosines, (lengths > 0).to(keys), is_hidden)
        support = likeness.logsumexp(dim=1, keepdim=True)
        zeros = likeness.new_zeros(len(likeness), briefing.answers.num_listed)
        chances = zeros.index_add(1, self.answers.clamp(min=0), (likeness - support).exp() * ~is_hidden)
        if self.training and batch.target is not None:
            record_loss("precedents", -((chances * batch.target).sum(dim=1) + UNEXPLAINED).log())

        # A question that is unlike every precedent gets no votes.
        closeness = ((support.detach() - LEAST_SUPPORT) / SUPPORT_SCALE).sigmoid()
        usual, if_close = self.trust(question).split(1, dim=1)
        weight = closeness * (usual + if_close * (2 * closeness - 1))
        votes = weight * (chances.detach() / UNEXPLAINED).log1p()
        with torch.no_grad():  # Here it counts against a question that its keys are short.
            strict_support = self._likeness(cosines, lengths, is_hidden).logsumexp(dim=1, keepdim=True)
            return Ruling(votes, self._familiarity(strict_support))

    @property
    def _keys_by_aspect(self) -> Tensor:
        """`[Aspects, WIDTH, n]`."""
        return self.keys.T.unflatten(0, (-1, WIDTH))

    def _likeness(self, cosines: Tensor, lengths: Tensor, is_hidden: Tensor) -> Tensor:
        """`[Q, n]`: the weighted sum of the aspects' cosines less 1. It is 0 for the same question.

        Each of the `cosines` `[Aspects, Q, n]` is first multiplied by its aspect's `lengths` `[Q, Aspects]`.
        """
        weights = self.sharpness.exp()
        likeness = (weights * lengths)[:, None] @ cosines.transpose(0, 1)
        return (likeness[:, 0] - (lengths > 0).to(weights) @ weights[:, None]).masked_fill(is_hidden, NEVER)

    def _familiarity(self, support: Tensor) -> Tensor:
        """`[Q, 1]`. It compares a question's `support` with what training's had from other photos."""
        if self.training:
            quantiles = support.quantile(support.new_tensor(UNUSUAL_SHARES))
            self.low_support.lerp_(quantiles, MOMENTUM)
        foreign, usual = self.low_support
        return (support - foreign) / (usual - foreign).clamp(min=LEAST_RAMP)
