"""`guided`, the model for scene graphs. Each word picks out objects, and relation words pass them on.

It has two forms. A *plain* model learns from answers alone, matches words by cosines, and sends one object
along each link. A *contextual* model, such as `builtin:scenes`, was taught to parse, reads with a text
encoder, and sends sets of objects. `model.py` runs these stages. Take "What is on the red table?".

1. Lay out the batch.
    lexicon.py             lists its words, labels and relations
    scenes.py              pads its scenes, and ranks their objects
    word_vectors.py        gives every word a vector
    tokens.py              pads its questions
2. Understand the question.
    parse.py               finds the phrases "what is" and "on the red table", and that "on" links them
    gates.py               names the parse's decisions about each word
    matching.py            finds by cosines that "red" means a label, and "on" a relation
    understanding.py       holds this stage's result
  Plain only:
    rewording.py           adds noise to training questions
  Contextual only:
    in_context.py          runs the rest of this stage after the parse
    operations.py          names further decisions about each word
    terms.py               joins words into terms, such as "fire hydrant"
    meanings.py            finds the labels and relations that each term means, in place of cosines
    numbers.py             reads "twenty five" as 25
    geometry.py            works out relations and parts of the image from boxes
3. Find the objects.
    categories.py          scores labels for a kind, such as colour
    conditions.py          checks each object against each word by itself
    finding.py             scores each object for each phrase, by those conditions and by its links
4. Answer.
    readout.py             chooses the phrases to answer from, and mixes five ways of answering
    checks.py              counts, and tests for yes or no
    pointing.py            answers with a label or a relation of the scene
    columns.py             puts each answer's chance into its column of the output
    figure.py              records the steps for an explanation
  Contextual only:
    contextual_readout.py  answers from sets, and notices what is absent
    fixed_answers.py       gives sides, counts of any size, "no" and "nothing"
    doubt.py               lowers the confidence of unsure answers, and remarks on words

`planner.py` is stage 2 as a part for other models: `plan_building.py` turns each parse into one of
`plans.py`. `recipe.py` has the training settings. `tests/models/reference_guided.py` has the plain model's
equations, and `experiments/builtin_scenes` teaches the contextual one.

In shapes, `Q` questions have `W` words in all, `T` distinct ones, and at most `L` each. Their scenes have `R`
objects in all and at most `N` each, at most `V` distinct labels and `K` distinct relations each, `E` edges,
and `P` ordered pairs of objects that an edge joins. A *label* is an object's name or one of its attributes. A
relation runs from its *source* to its *target*: in "cup on table", the source is the cup.

Unless a comment gives a reason, a constant was set by hand, on validation questions of CLEVR and of generated
scenes. Saved runs do not store the constants, so changing one changes their answers.
"""

from .model import Guided
from .planner import Planner
from .plans import Link, Order, Phrase, Plan

__all__ = ["Guided", "Link", "Order", "Phrase", "Plan", "Planner"]
