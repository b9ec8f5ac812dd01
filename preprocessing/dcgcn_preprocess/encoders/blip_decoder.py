"""BLIP's decoder, and the search for each question's likeliest answers."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dcgcn_preprocess.encoders.attention import attend
from dcgcn_preprocess.encoders.packing import PackedRows, rounded_up

MOST_TOKENS = 20  # in an answer, as in transformers' own `generate`
FIRST_TOKENS = 20  # Each question keeps this many ways to start an answer.
# A start is followed further if it is at least this likely, or if greedy decoding would follow it. Each step
# costs about as much as a word of the question.
LEAST_FOLLOWED = math.log(0.1)
MOST_BRANCHES = 3  # of one start, at each later token
Tokens = tuple[int, ...]


class _Beams(NamedTuple):
    """`H` unfinished answers, sorted by question."""

    questions: Tensor  # [H]
    tokens: Tensor  # [H, length], without the start token
    log_chances: Tensor  # [H]
    is_greedy: Tensor  # [H]
    parents: Tensor  # [H]: the row of the step before that each continues


class Decoding:
    """One batch of `Q` questions, whose packed token `states` are laid out by `rows`."""

    def __init__(self, network: Any, vocabulary_head: Any, states: Tensor, rows: PackedRows) -> None:
        """`vocabulary_head` turns the decoder's last states into logits."""
        self._decoder = network.text_decoder
        self._vocabulary_head = vocabulary_head
        self._heads = network.config.text_config.num_attention_heads
        self._end = network.config.text_config.sep_token_id
        self._mask = rows.mask
        # For each layer: the keys and values of the questions, and those of the answers so far.
        self._of_questions = [
            (
                rows.pad(layer.crossattention.self.key(states)),
                rows.pad(layer.crossattention.self.value(states)),
            )
            for layer in self._decoder.bert.encoder.layer
        ]
        self._of_answers: list[Tensor] = []
        self._all = torch.arange(len(rows.mask), device=states.device)
        # [Q, width]: the state before an answer's first token
        self.summaries = self._step(
            torch.full_like(self._all, network.decoder_start_token_id), self._all, None
        )

    def answers(self) -> list[dict[Tokens, float]]:
        """Each question's answers, with the logs of their chances.

        A start that is too unlikely to follow is taken to be a whole answer.
        """
        log_chances, tokens = self._likeliest(self._next_token(self.summaries), FIRST_TOKENS)
        found: list[dict[Tokens, float]] = [
            {(token,): value for token, value in zip(own, values, strict=True)}
            for own, values in zip(tokens.tolist(), log_chances.tolist(), strict=True)
        ]
        empty = _Beams(self._all, tokens[:, :0], log_chances[:, 0] * 0, self._all >= 0, self._all)
        beams = self._followed(empty, log_chances, tokens, is_greedy=torch.ones_like(empty.is_greedy))
        while len(beams.questions):
            following = self._next_token(self._step(beams.tokens[:, -1], beams.questions, beams.parents))
            is_last = beams.tokens.size(1) == MOST_TOKENS
            ended = beams.log_chances + (0 if is_last else following[:, self._end])
            for question, answer, value in zip(
                beams.questions.tolist(), beams.tokens.tolist(), ended.tolist(), strict=True
            ):
                found[question][tuple(answer)] = value
            if is_last:
                break
            goes_on = beams.is_greedy & (following.argmax(dim=1) != self._end)
            beams = self._followed(beams, *self._likeliest(following, MOST_BRANCHES), goes_on)
        return found

    def chances_after(self, tokens: Tensor) -> Tensor:
        """`[n, vocabulary]`: what follows each of these first tokens, in an answer to the first question."""
        first = torch.zeros_like(tokens)
        return self._next_token(self._step(tokens, first, first)).exp()

    def _likeliest(self, log_chances: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The log chances and the ids `[H, count]` of the best tokens that do not end the answer."""
        others = log_chances.index_fill(1, self._all.new_tensor([self._end]), -torch.inf)
        return others.topk(min(count, others.size(1) - 1))

    def _followed(self, beams: _Beams, log_chances: Tensor, tokens: Tensor, is_greedy: Tensor) -> _Beams:
        """Extends the beams by those of their `tokens` `[H, k]` that are worth a step."""
        totals = beams.log_chances[:, None] + log_chances
        stays_greedy = torch.zeros_like(totals, dtype=torch.bool)
        stays_greedy[:, 0] = is_greedy
        parents, ranks = ((totals >= LEAST_FOLLOWED) | stays_greedy).nonzero(as_tuple=True)
        return _Beams(
            questions=beams.questions[parents],
            tokens=torch.cat([beams.tokens[parents], tokens[parents, ranks, None]], dim=1),
            log_chances=totals[parents, ranks],
            is_greedy=stays_greedy[parents, ranks],
            parents=parents,
        )

    def _next_token(self, states: Tensor) -> Tensor:
        """From `[H, width]` to log chances `[H, vocabulary]`."""
        return self._vocabulary_head(_with_spare_rows(states))[: len(states)].float().log_softmax(dim=1)

    def _step(self, tokens: Tensor, questions: Tensor, parents: Tensor | None) -> Tensor:
        """`[H, width]`: the state after each beam's newest token. The first step has no `parents`."""
        count = len(tokens)
        length = 0 if parents is None else self._of_answers[0].size(2)
        y = self._decoder.bert.embeddings(_with_spare_rows(tokens)[:, None], tokens.new_tensor([[length]]))
        # A question's beams attend to its words together, each from its own slot.
        slots = torch.arange(count, device=y.device) - torch.searchsorted(questions, questions)
        unfinished, places = questions.unique_consecutive(return_inverse=True)
        grid_shape = len(unfinished), int(slots.max()) + 1, y.size(2)
        active = slice(None) if len(unfinished) == len(self._mask) else unfinished
        of_answers = []
        for number, layer in enumerate(self._decoder.bert.encoder.layer):
            own, cross = layer.attention, layer.crossattention
            seen = own.self.value(y)  # A token that is alone attends only to itself.
            so_far = torch.stack([own.self.key(y), seen])[:, :count]
            if parents is not None:
                so_far = torch.cat([self._of_answers[number][:, parents], so_far], dim=2)
                seen[:count] = attend(own.self.query(y)[:count], so_far[0], so_far[1], self._heads)
            of_answers.append(so_far)
            y = own.output(seen, y)

            seen = cross.self.query(y)
            grid = seen.new_zeros(grid_shape).index_put_((places, slots), seen[:count, 0])
            keys, values = (each[active] for each in self._of_questions[number])
            seen[:count, 0] = attend(grid, keys, values, self._heads, self._mask[active])[places, slots]
            y = layer.feed_forward_chunk(cross.output(seen, y))
        self._of_answers = of_answers
        return self._decoder.cls.predictions.transform(y[:count, 0].float())


def _with_spare_rows(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows[:1].expand(rounded_up(len(rows)) - len(rows), *rows.shape[1:])])
