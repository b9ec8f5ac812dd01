"""`grounded`'s equations for one question, in float64, with a matrix of all its words and regions.

The question has `L` words, its photo has `N` regions, and there are `A` answers.
"""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv1d, gelu

NOMINAL = ("nsubj", "obj", "obl", "nmod", "root", "conj")
NO_MATCH = -8  # The logit of a region that no word matches.
WHOLE_PHOTO = torch.tensor([0, 0, 1, 1], dtype=torch.float64)


class Question(NamedTuple):
    vectors: Tensor  # [L, text width]: the text encoder's
    tokens: Tensor  # [L]
    heads: list[int]  # A root is its own head.
    relations: Tensor  # [L]: the edge types to the heads
    relation_names: list[str]
    directions: Tensor  # [L, 2]
    states: Tensor  # [L, joint width]
    summary: Tensor  # [joint width]
    matches: Tensor  # [L, N, phrases]: the detector's logits
    is_edge: Tensor  # [L, N]: which of those the graph has
    mentioned: list[int]  # the answers that it spells out


class Photo(NamedTuple):
    boxes: Tensor  # [N, 4]: as shares of the photo
    looks: Tensor  # [N, width]: the image encoder's features
    colours: Tensor  # [N, 27]
    keys: Tensor  # [N, key width]: the detector's


def dense_grounded(weights, question, photo, settings):
    """The log probability `[A]` of each answer. With members, it is the mean of each one's."""
    vectors = question.vectors - weights["word_mean"]
    vectors = vectors / vectors.square().mean(dim=1, keepdim=True).sqrt()
    words, gist = read(weights, question, vectors)
    logits, joint_alone = head(weights, question, gist)
    logits = with_graph(weights, question, photo, words, gist, logits)
    logits = logits + settings["lean"] * joint_alone
    vectors = vectors + weights["embedding.weight"][question.tokens]
    opinions = []
    for number in range(settings["members"]):
        own = member(weights, f"members.{number}", vectors, photo, settings["tiles"])
        opinions.append((logits + widened(own, len(logits))).log_softmax(dim=0))
    return torch.stack(opinions).mean(dim=0)


def affine(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def standardized(x):
    return (x - x.mean(dim=-1, keepdim=True)) / (x.var(dim=-1, correction=0, keepdim=True) + 1e-5).sqrt()


def layer_norm(weights, name, x):
    return standardized(x) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def widened(of_seen, count):
    """The answers that training never saw come last, and get 0."""
    return torch.cat([of_seen, of_seen.new_zeros(count - len(of_seen))])


def read(weights, question, vectors):
    """The words' states `[L, hidden]`, and the question's `[hidden]`."""
    linear, length = partial(affine, weights), len(vectors)
    itself = torch.eye(length, dtype=torch.float64)
    previous, to_head = itself.roll(1, dims=0).tril(-1), itself[question.heads]
    positions = [min(position, 31) for position in range(length)]
    x = linear("reader.word", vectors) + weights["reader.relation.weight"][question.relations]
    x = x + weights["reader.position.weight"][positions]
    for layer in range(2):
        heard = [edges @ standardized(x) for edges in (previous, itself, previous.T, to_head, to_head.T)]
        x = x + gelu(linear(f"reader.layers.{layer}", torch.cat(heard, dim=1)))
    x = standardized(x)
    pooled = linear("reader.attention", x).softmax(dim=0).T @ x
    return x, gelu(linear("reader.question", pooled.flatten()))


def head(weights, question, gist):
    """The logits `[A]` without the regions, and those of the joint encoder alone."""
    linear, images = partial(affine, weights), weights["answer_images"]
    by_frequency, if_unseen, if_mentioned, by_first, if_long, by_last = linear("trust", gist)
    logits = (0.3 + by_frequency) * (1 + images).log() + (if_unseen - 0.5) * (images == 0)
    logits[question.mentioned] += 3 * if_mentioned

    tokens = weights["answer_tokens"]
    first, last = tokens[..., :-1] @ question.summary + tokens[..., -1]
    total = first.exp().sum().log()
    first, last = (first - total).clamp(min=-16), (last - total).clamp(min=-16)
    is_long = (tokens[0] != tokens[1]).any(dim=1)
    logits += (0.7 + by_first) * first + is_long * (if_long + by_last * (last / 3 + 2))

    states = torch.cat([standardized(question.summary), standardized(question.states.mean(dim=0))])
    both = torch.cat([gist, gelu(linear("joint", states))])
    meanings = weights["answer_vectors"]
    logits += meanings @ linear("meaning", both) / math.sqrt(meanings.size(1))
    logits += widened(linear("own", both), len(logits)) * (images >= 8)
    return logits, first - 2 * is_long


def steered(weights, name, gist, freedom=0.5):
    return weights[f"graph.{name}.usual"] + freedom * affine(weights, f"graph.{name}.change", gist)


def roles(weights, question, words, gist):
    """Each word's share `[L, 2]` in the subject and the reference, and the whole photo's in the reference."""
    can_name, names = question.is_edge.any(dim=1), question.relation_names
    if not can_name.any():
        return words.new_zeros(len(words), 2), 1
    nominals = [at for at, name in enumerate(names) if can_name[at] and name.split(":")[0] in NOMINAL]
    with_preposition = {head for head, name in zip(question.heads, names, strict=True) if name == "case"}
    scores, names_its_reference = affine(weights, "graph.role", words) / 4, False
    for at in nominals:
        is_first, is_last = at == nominals[0], at == nominals[-1]
        follows_direction, has_preposition = bool(question.directions[: at + 1].any()), at in with_preposition
        cues = [True, is_first, not is_first, follows_direction, is_last, has_preposition]
        scores[at] += weights["graph.cues"][torch.tensor(cues)].sum(dim=0)
        names_its_reference |= follows_direction and has_preposition
    odds = scores.exp() * can_name[:, None]
    photo_odds = 0 if names_its_reference else steered(weights, "whole_photo", gist, freedom=3)[0].exp()
    return odds / odds.sum(dim=0), photo_odds / (photo_odds + odds[:, 1].sum())


def placement(box, reference):
    """`[9]`: how a box lies to a reference."""
    (left, top, right, bottom), (x1, y1, x2, y2) = box.tolist(), reference.tolist()
    across, down = (left + right - x1 - x2) / 2, (top + bottom - y1 - y2) / 2
    shared_width, shared_height = min(right, x2) - max(left, x1), min(bottom, y2) - max(top, y1)
    shared = max(shared_width, 0) * max(shared_height, 0)
    gap = math.hypot(min(shared_width, 0), min(shared_height, 0))
    area, other = (right - left) * (bottom - top) + 1e-5, (x2 - x1) * (y2 - y1) + 1e-5
    offsets = [math.tanh(12 * across), math.tanh(12 * down), math.exp(-8 * gap)]
    sizes = [shared / area, shared / other, shared / (area + other - shared), (area - other) / (area + other)]
    return box.new_tensor([*offsets, *sizes, math.exp(-5 * abs(across)), math.exp(-5 * abs(down))])


def geometry(box):
    """`[7]`: where a box is, and how large."""
    left, top, right, bottom = box.tolist()
    x, y, width, height = left + right - 1, top + bottom - 1, right - left, bottom - top
    size = math.log(width * height + 1e-4) / 4 + 1
    return box.new_tensor([x, y, math.tanh(4 * x), math.tanh(4 * y), width, height, size])


def with_graph(weights, question, photo, words, gist, logits):
    """The logits `[A]` with the graph's votes: for sides, for yes or no, for numbers and for things."""
    shares, is_photo = roles(weights, question, words, gist)
    phrases = (affine(weights, "graph.phrase", words) / 2).softmax(dim=1)
    strengths = ((question.matches * phrases[:, None]).sum(dim=2) - NO_MATCH).clamp(min=0) * question.is_edge
    matches = NO_MATCH + shares.T @ strengths  # [2, N]
    scores = weights["graph.sharpness"] * matches
    subject, reference = scores.softmax(dim=1)

    def placements(other):
        return torch.stack([placement(box, other) for box in photo.boxes])

    likeliest = reference.argsort(descending=True)[:4]
    to_named = (
        sum(reference[at] * placements(photo.boxes[at]) for at in likeliest) / reference[likeliest].sum()
    )
    lies = is_photo * placements(WHOLE_PHOTO) + (1 - is_photo) * to_named  # [N, 9]
    along = lies[:, :2] @ question.directions.sum(dim=0).clamp(-1, 1)

    kinds, verify = weights["graph.kinds"], steered(weights, "verify", gist)
    sides, polarities, numbers = kinds[:, :2], kinds[:, 2], kinds[:, 3]
    best_there = (scores[0] + 2 * along).softmax(dim=0)
    truth = (verify[1] * is_photo + verify[2] * (1 - is_photo)) * (subject @ along)
    truth += verify[3] * ((best_there - subject) @ matches[0])
    truth += verify[4] * (subject @ matches[0] / 2 + 1) + verify[5] * (reference @ matches[1] / 2 + 1)
    votes = verify[0] * sides @ (subject @ lies[:, :2]) + truth * polarities
    is_number = numbers >= 0
    votes[is_number] += count_votes(weights, gist, matches[0], numbers[is_number], logits[is_number])
    logits = logits + votes

    places = torch.stack([geometry(box) for box in photo.boxes])
    described = torch.cat([lies, places, matches.T / 2 + 1, along[:, None]], dim=1)
    looked = (described @ steered(weights, "look", gist, freedom=1)).softmax(dim=0)
    is_thing = ~sides.any(dim=1) & (polarities == 0) & ~is_number
    candidates = [at for at in logits.argsort(descending=True).tolist() if is_thing[at]][:32]
    evidence = thing_evidence(weights, weights["graph.queries"][candidates], photo, subject, looked)
    votes = evidence @ steered(weights, "point", gist)
    logits[candidates] += votes - logits[candidates].softmax(dim=0) @ votes
    return logits


def count_votes(weights, gist, matches, numbers, logits):
    """For the answers that are numbers, from the subject's matches `[N]`."""
    count, best = steered(weights, "count", gist), matches.max()
    expected = count[0]
    for weight, threshold in zip(count[1:5], (best - 0.7, best - 1.5, -2, -3), strict=True):
        expected = expected + weight * (1 + (4 * (matches - threshold)).sigmoid().sum()).log()
    votes = -4 * count[5].sigmoid() * ((1 + numbers).log() - expected).abs()
    return votes - logits.softmax(dim=0) @ votes


def thing_evidence(weights, queries, photo, subject, looked):
    """`[candidates, 5]`, from where the subject is and where the graph looks, both `[N]`."""
    fits = queries @ photo.keys.T
    colour = affine(weights, "graph.colour", 4 * (subject @ photo.colours + 1e-3).sqrt() - 0.6)
    is_where_it_looks = (fits.exp() @ looked).log() + 7
    is_anywhere = fits.amax(dim=1) + 3
    beats_the_others = ((fits - fits.amax(dim=0)).exp() @ looked).log() + 3
    is_the_subject = (fits - fits.mean(dim=1, keepdim=True)) @ subject
    is_its_colour = 10 * queries @ colour
    evidence = [is_where_it_looks, is_anywhere, beats_the_others, is_the_subject, is_its_colour]
    return torch.stack(evidence, dim=1).clamp(min=-5)


def member(weights, name, vectors, photo, tiles):
    """One member's logits for the answers that training saw. It sees only the tiles, which come last."""

    def linear(part, x):
        return affine(weights, f"{name}.{part}", x)

    def norm(part, x):
        return layer_norm(weights, f"{name}.{part}", x)

    words = linear("word", vectors)
    phrases = conv1d(words.T, weights[f"{name}.phrase.weight"], weights[f"{name}.phrase.bias"], padding=1).T
    gist = (words + 2 * gelu(phrases)).mean(dim=0)
    gist = standardized(gist + linear("think.3", gelu(linear("think.1", norm("think.0", gist)))))

    features = torch.cat([photo.looks, photo.colours], dim=1)[-tiles:]
    width = features.size(1)
    features = (features - weights["feature_mean"][:width]) * weights["feature_scale"][:width]
    regions = gelu(norm("norm", linear("feature", features) + linear("place", 4 * photo.boxes[-tiles:] - 2)))
    glimpses = [
        (regions @ look / math.sqrt(len(gist))).softmax(dim=0) @ regions
        for look in linear("look", gist).split(len(gist))
    ]
    gate, shift = linear("steer", gist).chunk(2)
    joint = gelu(linear("head.1", norm("head.0", linear("merge", torch.cat(glimpses)) * gate + shift)))
    own = linear("answer", joint)
    meanings = weights["answer_vectors"][: len(own)]
    return own + meanings @ linear("meaning", joint) / math.sqrt(meanings.size(1))
