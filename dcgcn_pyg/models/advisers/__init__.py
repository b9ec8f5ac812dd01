"""The two advisers on a photo, and the models that build on them.

The joint encoder's answers come with the batch. The other adviser is a graph. Take "Is the dog left of the
table?".

    The graph
      trees.py       lays out each question's `Plan`: the phrases "dog" and "table", and the link "left of"
      soft_scene.py  scores how well each region shows each phrase, by what it learned of the detector's
        habits
      geometry.py    measures how two boxes lie
      reasoner.py    passes messages along the links, for the question and for its opposite
    Both advisers
      columns.py     gives every answer that either has a column
      joint.py       puts the joint encoder's chances in those columns
      naming.py      finds the names that the graph would give to what a question points at
      arbiter.py     weighs the graph against the joint encoder
      advisers.py    runs all of the above
      verdict.py     leaves left and right, and above and below, to the graph
      figure.py      draws what each adviser said, and who decided
      model.py       is the model `advisers`, whose weights are `builtin:photos`
    A model that is trained on top
      advised.py     is `AdvisedModel`, the base class of DC-GCN on photos
      briefs.py      keeps what it needs of the advisers' counsel, and memory.py asks for that only once
      inputs.py      gives its words and regions their first vectors
      head.py        learns whom to trust, and what to add
      precedents.py  adds the answers of like training questions
      pointer.py     lets the regions that it looks at vote
      recipe.py      has the training settings

`experiments/builtin_photos` teaches the graph and the arbiter. In shapes, `Q` questions have `W` words, `P`
phrases and `K` links in all. Their photos have `R` regions in all, and at most `N` detections each. There
are `A` columns of answers. Saved runs do not store the constants, so changing one changes their answers.
"""

from .advised import AdvisedModel
from .model import AdvisersAlone

__all__ = ["AdvisedModel", "AdvisersAlone"]
