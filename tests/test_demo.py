import re

from dcgcn_pyg.demo.__main__ import main
from tests.commands import call


def test_only_the_image_graph_tells_what_overlaps(tmp_path):
    outcome = call(main, ["--out", tmp_path])
    assert outcome.status == 0, outcome.messages
    assert "synthetic" in outcome.output
    with_graph, without = map(float, re.findall(r"what overlaps the +(\S+) +(\S+)", outcome.output)[0])
    assert with_graph >= 90
    assert without <= with_graph - 20
    best, right = re.search(
        r"answer +score\W+(\w+).*The right answer is (\w+)", outcome.output, re.DOTALL
    ).groups()
    assert best == right
    assert f"dcgcn-serve {tmp_path / 'scene-graphs' / 'guided'}" in outcome.output
    assert "Step 1" in (tmp_path / "scene-graphs" / "why.html").read_text()
