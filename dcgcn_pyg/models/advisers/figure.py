"""Draws what each adviser said about one question, and who decided. It reads only what the model used."""

from collections.abc import Sequence
from typing import NamedTuple

from dcgcn_pyg import Drawing, Order, Outline, Phrase

from .advisers import Counsel, Graph
from .arbiter import NOT_FOUND, answers_of, asks_if_it_exists, count_of, existence, least_presence
from .reasoner import DIRECTIONS
from .soft_scene import NEVER

ANSWERS_SHOWN = 3
LEAST_SHOWN = 0.05  # the chance of a further answer of the joint encoder
CAPTION = (
    "Orange is the answer or what the question is about, and blue is what it is compared with. A number is "
    "the chance that the graph gave that box, among all the detector's boxes."
)
# How a thing lies in the photo, and to another thing.
_IN_WORDS = {
    ("x", -1): ("on the left", "left of"),
    ("x", 1): ("on the right", "right of"),
    ("y", -1): ("at the top", "above"),
    ("y", 1): ("at the bottom", "below"),
}


class Finding(NamedTuple):
    """What the graph says by itself."""

    answer: str | None  # None if it leaves the question to others
    reason: str = ""


def drawing(counsel: Counsel, answer: str, defers: Sequence[bool] | None = None) -> Drawing:
    """`answer` is the model's. `defers` says for each direction whether a trained model heeds verdicts."""
    graph = counsel.graph
    finding = _finding(graph, counsel) if graph else Finding(None)
    by_graph = (
        ", since ".join(filter(None, (finding.answer, finding.reason))) if finding.answer else finding.reason
    )
    lines = [f"Joint encoder: {_joint_answers(counsel)}"]
    if graph:
        lines.append(f"Graph: {by_graph or 'has no answer to this kind of question'}")
    lines.append(f'Answer: "{answer}". {_decider(counsel, finding, answer, defers)}')
    # A trained model reads the graph's matches for every question.
    is_used = graph and (finding != Finding(None) or defers is not None)
    outlines, arrows = _marks(graph, counsel, answer) if graph and is_used else ([], [])
    return Drawing(
        name="grounding",
        title="What the advisers said",
        caption=CAPTION if outlines else "",
        outlines=outlines,
        arrows=arrows,
        text="\n".join(lines),
    )


def _joint_answers(counsel: Counsel) -> str:
    if not len(counsel.columns.joint[0]):
        return "gives no answers"
    chances, columns = counsel.joint[0].exp().topk(ANSWERS_SHOWN)
    ranked = enumerate(zip(chances.tolist(), columns.tolist(), strict=True))
    texts = counsel.columns.texts
    return ", ".join(
        f"{texts[column]} {chance:.2f}"
        for rank, (chance, column) in ranked
        if not rank or chance >= LEAST_SHOWN
    )


def _finding(graph: Graph, counsel: Counsel) -> Finding:
    plan, reasoning, verdicts = graph.trees.plans[0], graph.reasoning, graph.verdicts
    if plan.kind == "count":
        return Finding(str(round(float(count_of(reasoning)[0]))))
    if graph.names and graph.name_votes is not None:
        votes = graph.name_votes[0].masked_fill(~graph.names.is_real[0], NEVER)
        return Finding(counsel.columns.texts[int(graph.names.columns[0, votes.argmax()])])
    if plan.kind not in ("claim", "side"):
        return Finding(None)
    holds, fails = answers_of(plan)
    if len(verdicts.questions) and verdicts.odds[0] <= 0:
        return Finding(
            fails, _how_it_lies(graph) if _is_turned(graph) else f"it finds no {_worst_found(graph)}"
        )
    if asks_if_it_exists(plan):
        return Finding(holds if existence(reasoning)[0] > 0 else fails)
    if not len(verdicts.questions):
        return Finding(None)
    return Finding(None if verdicts.is_veto[0] else holds, _how_it_lies(graph))


def _is_turned(graph: Graph) -> bool:
    """Whether the question's opposite fits the photo better, and decided the answer."""
    verdicts, reasoning = graph.verdicts, graph.reasoning
    if graph.trees.plans[0].kind == "claim" and least_presence(graph.trees, reasoning)[0] < NOT_FOUND:
        return False
    return bool(len(verdicts.questions) and verdicts.odds[0] <= 0 and reasoning.direction[0] <= 0)


def _how_it_lies(graph: Graph) -> str:
    """Such as "dog is right of table"."""
    is_tested = bool(graph.reasoning.is_tested[0])

    def in_words(order: Order | None, to_another: bool) -> str:
        if not order or order.axis not in DIRECTIONS or order.is_tested != is_tested:
            return ""
        return _IN_WORDS[order.axis, -order.sign if _is_turned(graph) else order.sign][to_another]

    sentences = []
    for phrase in graph.trees.phrases:
        places = [in_words(order, False) for order in (*phrase.areas, *phrase.superlatives)]
        places += [
            f"{words} {_name(link.phrase)}" for link in phrase.links if (words := in_words(link.order, True))
        ]
        sentences += [f"{_name(phrase)} is {place}" for place in dict.fromkeys(places) if place]
    return ", and ".join(sentences)


def _worst_found(graph: Graph) -> str:
    return _name(graph.trees.phrases[int(graph.reasoning.presence.argmin())])


def _name(phrase: Phrase) -> str:
    return " ".join([*phrase.attributes, " or ".join(phrase.names) or "thing"])


def _decider(counsel: Counsel, finding: Finding, answer: str, defers: Sequence[bool] | None) -> str:
    texts = counsel.columns.texts
    verdicts = counsel.graph.verdicts if counsel.graph else None
    has_verdict = verdicts and len(verdicts.questions) and (defers is None or defers[int(verdicts.axes[0])])
    is_binding = verdicts and has_verdict and (not verdicts.is_veto[0] or verdicts.odds[0] <= 0)
    by_joint = texts[int(counsel.joint[0].argmax())] if len(counsel.columns.joint[0]) else None
    by_both = texts[int((counsel.decided(counsel.logits) if has_verdict else counsel.logits)[0].argmax())]
    if answer == finding.answer:
        if is_binding:
            return "The graph decides on directions."
        return "Both advisers agree." if answer == by_joint else "The graph decided."
    if answer == by_joint:
        return "The joint encoder decided."
    if answer != by_both:
        return "Training decided: neither adviser had it first."
    return (
        "The advisers decided together."
        if finding.answer
        else "The joint encoder decided, among the answers that fit."
    )


def _marks(graph: Graph, counsel: Counsel, answer: str) -> tuple[list[Outline], list[tuple[int, int]]]:
    """The likeliest detection of the subject, and then of each sender, given that of its receiver."""
    trees, reasoning, names = graph.trees, graph.reasoning, graph.names
    plan = trees.plans[0]
    if not graph.detections.is_real.any():
        return [], []
    side = int(_is_turned(graph))
    scores, label = reasoning.totals[side, 0], _name(plan.subject)
    is_found = (reasoning.presence > NOT_FOUND).tolist()
    is_found[0] &= bool(plan.subject.names or names)
    if names:
        texts = [counsel.columns.texts[column] for column in names.columns[0, names.is_real[0]].tolist()]
        label = answer if answer in texts else _finding(graph, counsel).answer or label
        scores = names.shows[0, texts.index(label)]
    elif asks_if_it_exists(plan) and not side:
        scores = reasoning.members[0]
        is_found[0] &= bool(existence(reasoning)[0] > 0)

    chances = {0: scores.softmax(dim=0)}
    for number, edge in enumerate(trees.edges):
        of_pair = reasoning.pair_scores[side, number, chances[edge.receiver].argmax()]
        chances[edge.sender] = (reasoning.totals[side, edge.sender] + of_pair).softmax(dim=0)
    regions = {phrase: int(own.argmax()) for phrase, own in chances.items() if is_found[phrase]}
    outlines = [
        Outline(
            region,
            _name(trees.phrases[phrase]) if phrase else label,
            f"{chances[phrase].max():.2f}",
            bool(phrase),
        )
        for phrase, region in regions.items()
    ]
    if plan.kind == "count":
        counted = reasoning.members[0].topk(round(float(count_of(reasoning)[0]))).indices.tolist()
        return [*map(Outline, counted), *(each for each in outlines if each.is_reference)], []
    arrows = [
        (regions[edge.sender], regions[edge.receiver])
        for edge in trees.edges
        if {edge.sender, edge.receiver} <= regions.keys()
    ]
    return outlines, arrows
