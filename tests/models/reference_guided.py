"""`guided`'s equations for one question, with a matrix of all pairs of objects for each word."""

from functools import partial

import torch
from torch.nn.functional import gelu, smooth_l1_loss

from tests.models.reference import affine, lstm, normalized

GATES = {  # A gate's start, and its bound.
    "condition": [(0, 9)],
    "cut": [(-2.5, 6)],
    "link": [(2.5, 4), (0, 4), (-1, 4), (-2, 3), (-2, 3)],
    "extreme": [(-3, 5)],
    "extreme_axes": [(0, 3)] * 7,
    "order_axes": [(0, 8)] * 7,
    "strength": [(1, 2)],
    "direction": [(0, 5)],
    "mention": [(-1, 3)],
    "option": [(0, 4)],
    "roles": [(0, 5)] * 10,
}


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def dense_guided(weights, vector, known, vocabulary, steps, words, scene, features):
    """The probability of each answer, by its text. `known` has the words of labels and of relations."""
    linear, objects, edges = partial(affine, weights), scene["objects"], scene["relations"]
    count, length = len(objects), len(words)

    def unit(word):
        return torch.nn.functional.normalize(vector(word) - weights["centre"], dim=0)

    def key(term):
        total = sum(map(unit, term.split()))
        return linear("term_key", total / total.norm())

    def match(name, terms, others):
        own = {part: weights[f"{name}.{part}"] for part in ("sharpness", "floor", "margin")}
        query = 20 * own["sharpness"] * u + 2 * linear(f"{name}.word", u) @ weights[f"{name}.term.weight"]
        scores = torch.stack([torch.stack([query @ unit(w) for w in t.split()]).amax(dim=0) for t in terms])
        best = torch.maximum(scores.amax(dim=0), torch.stack([query @ unit(w) for w in others]).logsumexp(0))
        floor = 7 + 4 * own["floor"]
        return (scores - torch.maximum(best, floor) + 4 * own["margin"]).sigmoid(), (
            (best - floor) / 4
        ).tanh()

    # The scene
    owned = [{(each["name"], 1), *((text, 0) for text in each["attributes"])} for each in objects]
    labels, relations = sorted(set().union(*owned)), sorted({text for _, text, _ in edges})
    has = tensor([[label in own for label in labels] for own in owned])
    box = tensor([each["box"] for each in objects]) / tensor([scene["width"], scene["height"]] * 2)
    centre, size = (box[:, :2] + box[:, 2:]) / 2, box[:, 2:] - box[:, :2]
    axes = [*centre.T, size.prod(dim=1), *size.T, (centre - centre.mean(dim=0)).norm(dim=1)]
    gaps = torch.stack([*axes, (has @ has.T).sum(dim=1)], dim=1)
    rank = (gaps[:, None] - gaps).round(decimals=9).sign().sum(dim=1) / 2
    label_keys = torch.stack([key(text) + is_name * weights["name_key"] for text, is_name in labels])

    # The words
    u = torch.stack(list(map(unit, words)))
    means, is_label = match("match_labels", [text for text, _ in labels], known[0])
    relates, is_relation = match("match_relations", relations, known[1])
    nearest = torch.stack([max(map(unit, vocabulary.words[1:]), key=word.dot) for word in u])
    pull = (((u * nearest).sum(dim=1, keepdim=True) - 0.5) * 10).clamp(0, 1)
    familiar = torch.nn.functional.normalize((1 - pull) * u + pull * nearest, dim=1)
    kinds = torch.stack([is_label, is_relation], dim=1).detach()
    x = torch.cat([linear("reader.project", familiar), kinds], dim=1)
    both_ways = lstm(weights, x, name="reader.ahead"), lstm(weights, x.flip(0), name="reader.back").flip(0)
    h = normalized(weights, "reader.norm", torch.cat(both_ways, dim=1))
    raw = iter(linear("reader.gates", h).T)
    g = {
        name: torch.stack([start + bound * (next(raw) / bound).tanh() for start, bound in own], 1).squeeze(1)
        for name, own in GATES.items()
    }
    meant_cues = ((u @ weights["reader.cues"].T - 0.5) * 10).clamp(0, 1)
    cues = meant_cues * linear("reader.heeds", h).sigmoid()
    says_not, says_or, says_near, says_all, says_any, says_same, says_different = cues.T
    c = (g["condition"] + 3 * is_label).sigmoid()
    link = torch.lerp(g["link"].softmax(dim=1), tensor([0, 0, 0, 0, 1]), says_near[:, None])
    goes_on, places = (
        (1 - g["cut"].sigmoid()) * (link[:, 0] + 1e-5) * (1 - 0.99 * meant_cues[:, 1]),
        range(length),
    )
    phrase = torch.stack([goes_on[min(v, w) + 1 : max(v, w) + 1].prod() for v in places for w in places])
    query, keys, bias = linear("reader.far", h).split(16, dim=1)
    describes = 1 - (1 - phrase.view(length, length)) * (1 - (keys @ query.T / 4 + bias - 4).sigmoid())
    query, keys, bias = linear("reader.attach", h).split(16, dim=1)
    apart = weights["reader.by_distance"][torch.tensor([[w - v + 32 for w in places] for v in places])]
    attaches = (query @ keys.T / 4 + bias.T + 4 * apart).softmax(dim=1) @ describes
    free = 1 - c.detach() + 1e-4
    negated = [
        sum((says_not[v] * free[v + 1 : w].prod().clamp(max=1) for v in range(w)), u[0, 0] * 0)
        for w in places
    ]
    category = linear("word_category", familiar) + linear("state_category", h)
    extremes = g["extreme_axes"] * g["extreme"].sigmoid()[:, None]

    # The steps
    looks = (linear("looks.region", features) @ linear("looks.word", familiar).T - 3).sigmoid()
    matches = 1 - (1 - has[:, :, None] * means).prod(dim=1) * (1 - looks)
    matches = torch.lerp(matches, 1 - matches, torch.stack(negated).clamp(max=1))
    bears = (1 - 0.999 * c * (1 - matches)).log()
    own, lead = bears @ describes, rank @ (describes.T @ extremes).T

    def extreme(fit, lead, sharpness=1, most=7):
        best = torch.where(fit > fit.amax(dim=0) - 1.5, lead.detach(), -torch.inf).amax(dim=0)
        return sharpness * fit + (lead - best).clamp(-most, 0)

    steer, types = linear("conv.lin_steer", h).T, len(vocabulary.relations) + 1
    score, is_joined = steer[0].repeat(count, count, 1), torch.zeros(count, count, 1)
    for subject, text, target in edges:
        meant, row = 4 * relates[relations.index(text)] * g["strength"], 1 + vocabulary.relation_id(text)
        score[target, subject] += steer[row] + meant * g["direction"].sigmoid()
        score[subject, target] += steer[row + types] + meant * (1 - g["direction"].sigmoid())
        is_joined[target, subject] = is_joined[subject, target] = 1
    odds = is_joined * torch.where(score > 0, 1 + score, score.exp())
    shared = torch.einsum("iv,jv,vw->ijw", has, has, (label_keys @ category.T / 2 - 1).sigmoid())
    fit, order = own, rank @ g["order_axes"].T
    for _ in range(steps):
        nothing = 5 * weights["nothing"].expand(1, length)
        sent = torch.cat([extreme(fit, lead), nothing]).softmax(dim=0)[:-1]
        distance = ((centre[:, None] - sent.T @ centre).square().sum(dim=2) + 1e-4).sqrt()
        heard = [
            torch.ones_like(sent),
            (odds / (1 + odds) * sent).sum(dim=1),
            ((1 - torch.eye(count))[..., None] * shared * sent).sum(dim=1).clamp(0, 1),
            (order - (sent * order).sum(dim=0) - 3).sigmoid(),
            (-15 * weights["falloff"] * distance).exp() * (1 - sent) ** 2,
        ]
        fit = own + ((torch.stack(heard, dim=2) * link).sum(dim=2).clamp(max=1) + 1e-3).log() @ attaches

    # The answer
    out = {name.removeprefix("readout."): value for name, value in weights.items()}
    lean = ((2 * tensor(places) + 1) / length - 1)[:, None] * tensor([0, 0, -2, 2, -2, 2, -2, 2, 3, 0])
    roles = 1.3 * g["roles"] + lean + (c.detach()[:, None] + 1e-3).log() * (torch.arange(10) == 8)
    whole, *chosen, predicate, asked = roles.softmax(dim=0).T
    question = gelu(linear("readout.question.1", whole @ h))
    ways, what, trust, turn, apart = (4 * (linear("readout.decide", question) / 4).tanh()).split(
        [5, 4, 19, 1, 1]
    )
    subject, first, second = (extreme(fit, lead, out["sharpness"]).softmax(dim=0) @ w for w in chosen[:3])
    either, other, more, fewer = (
        (out["set_slope"] * fit + 2 * out["set_bias"]).sigmoid() @ w for w in chosen[3:]
    )
    kind = label_keys @ (asked @ category) / 2
    is_kind, is_best = (kind - 1).sigmoid(), (kind - kind.max() + 3).sigmoid()
    union, surplus = 1 - (1 - either) * (1 - other), (more - fewer).sum()
    distinct, commonest = (union @ has).clamp(max=1) @ is_best, (union @ has * is_kind).max()
    pairs = first[:, None] * second * (1 - torch.eye(count))
    alike = (pairs * (has * is_kind @ has.T)).sum() / (1.02 - first @ second)
    rest = extreme(fit - bears * describes.diagonal(), lead, out["sharpness"]).softmax(dim=0)
    true = (rest @ predicate) @ (matches @ predicate)

    def above(number):
        return (3 * number - 4.5).tanh()

    def is_all(share):
        return (15 * (share - 0.88)).tanh()

    shares = union.sum(), either.sum().minimum(other.sum()), surplus, -surplus, surplus.abs(), alike, true
    checks = [2 * share.clamp(0, 1) - 1 for share in shares]
    checks += [above(union.sum()), above(commonest), above(distinct), is_all(true), surplus.clamp(-1, 1)]
    evidence = trust @ torch.cat([torch.stack(checks), ((first - second) @ rank).tanh()])

    total, c_, d_ = bears.sum(dim=1), c.detach(), describes.detach()
    for_all = is_all((2 * (total - bears @ predicate)).softmax(dim=0) @ (matches @ predicate))
    things = (2 * total).softmax(dim=0)
    most = (things @ has * is_best).max()
    for_same = torch.lerp(is_all(most), above(most / things.max()), says_any.max())
    others = [
        max([*(c_[v] * c_[w] * (1 - d_[v, w]) for w in range(at + 1) for v in range(w + 1)), *c_[at + 2 :]])
        for at in places
    ]
    is_lone = (says_same * (5 - 10 * torch.stack(others)).sigmoid()).max()
    evidence = torch.lerp(torch.lerp(evidence, for_all, says_all.max()), for_same, is_lone)

    traits = torch.cat([subject @ features, subject @ (2 * box - 1), subject @ has @ label_keys])
    listed = linear("classifier", question * (1 + linear("readout.describe", traits)))
    numbers = [answer for answer in vocabulary.answers if answer.isdecimal()]
    counted = sum(
        share * (-(2 * out["count_sharpness"]).exp() * smooth_l1_loss(
            value.expand(len(numbers)), tensor(list(map(int, numbers))), reduction="none")).softmax(dim=0)
        for share, value in zip(
            torch.lerp(what.softmax(dim=0), tensor([0, 1, 0, 0]), says_different.max()),
            (union.sum(), distinct, surplus.abs(), commonest),
            strict=True,
        )
    )  # fmt: skip
    pointed = 2 * out["label_sharpness"] * (subject @ has + 1e-3).log() + kind + 2 * means @ g["mention"]
    between = [
        sum(
            torch.lerp(first[o] * second[s], first[s] * second[o], turn.sigmoid()[0])
            for s, own, o in edges
            if own == text
        )
        for text in relations
    ]
    between = (
        2 * (torch.stack(between) + 1e-4).log()
        + torch.stack(list(map(key, relations))) @ (asked @ category) / 2
    )
    rivals = (u @ u.T * tensor([[v != w for v in words] for w in words]) * c_).amax(dim=1).clamp(min=0)
    options = (g["option"] + 8 * rivals + (c + 1e-4).log()).softmax(dim=0)
    together, each = (
        extreme(own, rank @ extremes.sum(dim=0), most=4).softmax(dim=0)
        for own in (total, (fit.softmax(dim=0) @ options + 1e-4).log())
    )
    offered, best = means @ options, torch.lerp(together, each, apart.sigmoid())
    offered = ((best @ has + 1e-3) * (offered + 1e-4)) ** 2

    ways = ways.softmax(dim=0)
    moved = ways * tensor([1, 0, 0, 0, 0]) * says_or.max()
    ways, texts = ways - moved + tensor([0, 0, 0, 0, 1]) * moved.sum(), [text for text, _ in labels]
    parts = (
        (vocabulary.answers, (listed + 2 * evidence * out["polarity"]).softmax(dim=0)),
        (numbers, counted),
        (texts, pointed.softmax(dim=0)),
        (relations, between.softmax(dim=0)),
        (texts, offered / offered.sum()),
    )
    chances = {}
    for way, (answers, own) in zip(ways, parts, strict=True):
        for answer, chance in zip(answers, own, strict=True):
            chances[answer] = chances.get(answer, 0) + way * chance
    return chances
