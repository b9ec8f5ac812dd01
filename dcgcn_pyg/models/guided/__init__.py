"""`guided`, the model for scene graphs. Each word picks out objects, and relation words pass them on.

Take "What is on the red table?". `model.py` runs these stages in order:

    lexicon.py, scenes.py   list the batch's words and labels, and lay its scenes out as tensors
    word_vectors.py         gives every word a pretrained vector
    tokens.py               pads the questions, and in training rewording.py adds noise to them
    matching.py             finds that "red" and "table" mean labels of the scene, and "on" a relation
    parse.py                finds the phrases "what" and "on the red table", and that "on" links them
    finding.py              scores each object for each phrase, by its labels and by the phrases linked to it
    readout.py, checks.py   answer from the objects that were found
    figure.py               records those steps for an explanation

`recipe.py` has the training settings. `tests/models/reference_guided.py` writes out the equations.

Shapes use these letters: `Q` questions, the longest of which has `L` words. Their fullest scene has `N`
objects, and the scenes have at most `V` distinct labels and `K` distinct relations each. A *label* is an
object's name or one of its attributes.

Unless a comment gives a reason, a constant was set by hand, on validation questions of CLEVR and of generated
scenes. Saved runs do not store the constants, so changing one changes their answers.
"""

from .model import Guided

__all__ = ["Guided"]
