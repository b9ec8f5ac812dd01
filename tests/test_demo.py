import re
import shlex

from dcgcn_pyg.cli import serve
from dcgcn_pyg.demo.__main__ import QUESTIONS, ask_about_a_scene, train_and_score
from tests.builtin_runs import require_its_encoder


def test_only_the_image_graph_tells_what_overlaps(tmp_path, capsys):
    train_and_score(tmp_path)
    output = capsys.readouterr().out
    assert "synthetic" in output
    with_graph, without = map(float, re.findall(r"what overlaps the +(\S+) +(\S+)", output)[0])
    assert with_graph >= 90
    assert without <= with_graph - 20


def test_it_ends_with_right_answers_and_the_command_for_a_page(tmp_path, capsys):
    require_its_encoder()
    ask_about_a_scene(tmp_path)
    output = capsys.readouterr().out
    answers = [re.search(rf"{re.escape(question)} +(\w+)", output)[1] for question in QUESTIONS]
    assert answers == ["2", "yes", "cat", "woman", "yellow"]
    assert "Step 1" in (tmp_path / "why.html").read_text()
    command = serve.build_parser().parse_args(shlex.split(output.splitlines()[-1])[1:])
    assert command.run == "builtin:scenes"
    assert command.source.is_file()
