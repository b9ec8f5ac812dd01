"""`grounded`, the model for photos. It corrects a joint encoder's answers with a small head and a graph.

    reader.py     reads the question along its dependency tree
    model.py      scores the answers from the question and the joint encoder, and adds the other parts
    graph.py      finds the question's subject and reference among the regions, which then vote for answers
    geometry.py   describes how two boxes lie to each other
    start.py      chooses its settings and extra answers from the data
    recipe.py     has the training settings
    figure.py     draws the subject and the reference

`tests/models/reference_grounded.py` writes out the equations. Shapes use these letters: `Q` questions with
`W` words in all, `A` answers, and `N` regions in the fullest image.

Unless a comment gives a reason, a constant was set by hand. Saved runs do not store the constants, so
changing one changes their answers.
"""

from .model import Grounded

__all__ = ["Grounded"]
