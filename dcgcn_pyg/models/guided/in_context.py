"""How a `contextual` model gets from a parse to the labels, edges and boxes that each word asks for."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from dcgcn_pyg import VQABatch, is_asking, record_remark

from .doubt import remarks
from .finding import BoxLinks, per_pair
from .geometry import box_pairs
from .lexicon import Lexicon
from .meanings import Meanings, TermMatcher, directed
from .numbers import number_value
from .parse import Parse
from .scenes import Scenes
from .terms import Encode, label_text, question_terms, term_vectors
from .tokens import QuestionTokens
from .understanding import Understanding

STAND_INS = ("where", "has")  # the terms of `LinkTerms`


def scene_texts(lexicon: Lexicon) -> list[str]:
    """The terms that are known before the questions are parsed."""
    return [*STAND_INS, *map(label_text, lexicon.terms)]


def understand(
    tokens: QuestionTokens,
    parse: Parse,
    by_type: Tensor,
    matcher: TermMatcher,
    encode: Encode,
    batch: VQABatch,
    lexicon: Lexicon,
    scenes: Scenes,
) -> Understanding:
    """`by_type` `[P, L]` is how far each word opens each of `batch.region_pairs` by the edge's type alone."""
    assert parse.operations is not None
    names = [
        {label_text(lexicon.terms[term]) for term in scene}
        for scene in (lexicon.labels * lexicon.is_name).tolist()
    ]
    asked = question_terms(batch, parse.operations.joins, names)
    meanings = _meanings(asked, parse, matcher, encode, batch, lexicon, scenes)
    if is_asking():
        for question, remark in remarks(asked, parse, meanings, lexicon):
            record_remark(question, remark)

    is_source = parse.gates.edge_direction.sigmoid().mT
    by_meaning = per_pair(*directed(meanings.relations, is_source), "amax", batch, scenes)
    means_scene_relation = torch.maximum(*meanings.relations).amax(dim=1, keepdim=True)
    box_weight = 1 - matcher.yields.sigmoid()[:, None] * means_scene_relation
    by_boxes = (box_weight * each for each in directed(meanings.box_relations, is_source))
    numbers = batch.to_tensor(np.array([number_value(term) or 0 for term in asked], np.float32))
    return Understanding(
        tokens=tokens,
        parse=parse,
        means_label=meanings.labels,
        log_no_match=meanings.log_no_match(scenes),
        edge_weights=by_meaning + by_type - by_meaning * by_type,  # Either is enough.
        box_links=BoxLinks(box_pairs(scenes), *by_boxes),
        word_values=batch.words.pad(numbers[:, None].to(is_source))[0][..., 0],
        meanings=meanings,
    )


def _meanings(
    asked: list[str],
    parse: Parse,
    matcher: TermMatcher,
    encode: Encode,
    batch: VQABatch,
    lexicon: Lexicon,
    scenes: Scenes,
) -> Meanings:
    """`asked` has the term of each of the batch's words."""
    assert parse.operations is not None
    texts = list(dict.fromkeys([*scene_texts(lexicon), *asked]))
    vectors = term_vectors(texts, encode)
    row_of = {text: row for row, text in enumerate(texts)}

    def rows(some: Iterable[str]) -> Tensor:
        return batch.to_tensor(np.array([row_of[text] for text in some]))

    return matcher(
        asked=vectors.take(batch.words.pad(rows(asked)[:, None])[0][..., 0]),
        stand_ins=vectors.take(rows(STAND_INS).expand(batch.num_questions, -1)),
        in_scene=vectors.take(rows(map(label_text, lexicon.terms))),
        names_a_thing=parse.operations.names_a_thing,
        link_term=parse.operations.link_term,
        scenes=scenes,
    )
