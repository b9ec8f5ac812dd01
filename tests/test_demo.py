import re
import subprocess
import sys


def test_only_the_image_graph_tells_what_overlaps(tmp_path):
    command = [sys.executable, "-m", "dcgcn_pyg.demo", "--out", tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    assert "synthetic" in finished.stdout
    with_graph, without = map(float, re.findall(r"what overlaps the +(\S+) +(\S+)", finished.stdout)[0])
    assert with_graph >= 90
    assert without <= with_graph - 20
