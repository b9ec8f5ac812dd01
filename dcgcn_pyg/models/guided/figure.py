"""Records the steps that an explanation draws: the words, objects and edges that led to the answer."""

import torch
from torch import Tensor

from dcgcn_pyg import record_attention

from .checks import ROLES_OF_CHECK
from .finding import Steps
from .parse import Parse
from .readout import Answers, Ways

LEAST_SHOWN = 0.2  # A step whose strongest link is weaker is not drawn.


def record_steps(steps: Steps, parse: Parse, answers: Answers, pairs: Tensor) -> None:
    """The batch is one question, and `pairs` `[2, P]` are its `region_pairs`.

    Every word sends a message at every step, and most of them do not matter. So this starts from the words
    that the answer came from, and follows the links back. One more step at the end shows the answer's own
    objects.
    """
    roles = _deciding_roles(answers)
    answer_words = torch.stack([getattr(answers.roles, role)[0] for role in roles]).sum(dim=0)
    answer_objects = torch.stack([getattr(answers.picked, role)[0] for role in roles]).amax(dim=0)

    is_link = 1 - parse.links.none[0]
    attaches = parse.attaches[0] * is_link[:, None]
    # A phrase is shown by its conditions and its link, without words such as "the".
    phrase_words = parse.describes[0] * (parse.is_condition[0] + is_link)[:, None]
    edge_weights = steps.edge_weights * parse.links.edge[0]

    senders: list[Tensor] = []  # [L] for each step: the links whose messages reached the answer
    receivers = answer_words
    for _ in steps.sent:
        receivers = (attaches @ receivers).clamp(max=1)
        senders.insert(0, receivers)

    shown = list(zip(steps.sent, senders, strict=True))
    if parse.operations:  # A taught parse is sharp, so the steps that a short chain does not need are empty.
        shown = [(sent, links) for sent, links in shown if links.max() > LEAST_SHOWN]
    for level, (sent, links) in enumerate(shown, 1):
        _record_step(level, phrase_words @ links, sent @ links)
        carried = ((edge_weights * sent[pairs[0]]) @ links).clamp(max=1)
        record_attention("step", carried, "regions", edge_index=pairs, level=str(level))
    _record_step(len(shown) + 1, phrase_words @ answer_words, answer_objects)


def _deciding_roles(answers: Answers) -> tuple[str, ...]:
    """The roles that the likeliest way of answering used. For yes or no, those of the strongest check."""
    check = int(answers.weighted_checks[0].abs().argmax())  # Past the usual checks come those of two sets.
    compares = answers.compares[0] > 0.5
    roles_of_way = Ways[tuple[str, ...]](
        listed=ROLES_OF_CHECK[check] if check < len(ROLES_OF_CHECK) else ("either", "other"),
        counted=("more", "fewer") if compares else ("either", "other"),
        label=("first", "second") if compares else ("subject",),
        relation=("first", "second"),
        offered=("subject",),
    )
    return roles_of_way[int(torch.cat(answers.ways, dim=1)[0].argmax())]


def _record_step(level: int, words: Tensor, objects: Tensor) -> None:
    record_attention("step", words.clamp(max=1), "words", level=str(level))
    record_attention("step", objects.clamp(max=1), "regions", level=str(level))
