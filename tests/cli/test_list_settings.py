"""`dcgcn-train --list-settings`, and the docstrings that it reads."""

from dcgcn_preprocess.base.docstrings import meanings, sections
from dcgcn_pyg import BUTD, register_model
from dcgcn_pyg.cli import train
from tests.commands import call

DOCSTRING = """A summary.

    Args:
        first (int): It goes on: here,
            and here: too.
        second, third: They share a line.

    More text.

    Returns:
        Nothing.
    """


def test_a_docstring_is_read_by_section_and_name():
    assert [title for title, _ in sections(DOCSTRING)] == ["", "Args", "", "Returns"]
    shared = dict.fromkeys(["second", "third"], "They share a line.")
    assert meanings(DOCSTRING) == {"first": "It goes on: here, and here: too.", **shared}
    assert meanings(None) == {}


def test_a_plug_in_explains_its_own_settings_and_inherits_the_rest(forget_plugins):
    @register_model("wide")
    class Wide(BUTD):
        """A deeper one.

        Args:
            depth: How deep it is.
        """

        def __init__(self, *sizes, depth: int = 2, unexplained=0.5, **settings):
            super().__init__(*sizes, **settings)

    outcome = call(train.main, ["--list-settings", "--model", "wide"])
    assert outcome.status == 0
    for expected in (
        "model.depth (integer; default: 2)\n    How deep it is.",
        "model.unexplained (number; default: 0.5)\n\n",
        "model.dropout (number >= 0 and < 1; default: 0.2)\n    The dropout rate.",
        "optim.lr (number > 0; default: 0.0001)\n    The highest learning rate.",
    ):
        assert expected in outcome.output
