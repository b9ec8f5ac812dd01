import csv
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from dcgcn_pyg.data.answers import Reference
from dcgcn_pyg.evaluation.accuracy import Results
from dcgcn_pyg.evaluation.summary import compared, spread
from dcgcn_pyg.evaluation.table import latex, table_rows, write_table

NAMES = [
    "=1+1|<b>x</b> &amp; \\|",
    "[a](b) *c* _d_ e_f `g` ~~h~~",
    '*\\input{x} 50% #1 $^"--',
    "Größe 肺 \u03b1 ą 🙂",
]


@pytest.fixture(scope="module")
def systems():
    """The first is right about 3 of 4 with one seed and 2 with another, and the others about 1."""
    asked = Results(range(4), "abcd", [], [Reference([answer]) for answer in "xxyz"])
    answers = [["xxyy", "xxxx"], ["yyyy"], ["yyyy"], ["yyyy"]]
    runs = [[asked._replace(answers=seed) for seed in seeds] for seeds in answers]
    return compared(dict(zip(NAMES, runs, strict=True)), fields={"part": ["@a", "@a", "b", "b"]})


def test_csv_has_numbers_and_no_formula(systems, tmp_path):
    write_table(tmp_path / "table.csv", systems)
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text("utf-8").splitlines()))
    assert [row["system"] for row in rows] == [f"'{NAMES[0]}", *NAMES[1:]]
    assert [[row[key] for key in ("accuracy", "std", "difference", "part: @a")] for row in rows[:2]] == [
        ["62.5", "17.68", "", "100.0"],
        ["25.0", "", "-37.5", "0.0"],
    ]
    assert [float(rows[0][f"interval_{end}"]) for end in ("low", "high")] == systems[0]["interval"]


def test_markdown_shows_each_cell_as_it_is(systems, tmp_path):
    write_table(tmp_path / "table.md", systems)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse((tmp_path / "table.md").read_text("utf-8"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    shown = ["".join(part.content for part in cell) for cell in cells]
    assert shown == [cell for row in table_rows(systems) for cell in row]
    assert shown[:: len(shown) // 5] == ["System", *NAMES]


def test_latex_specials_are_escaped():
    assert r"{*}\textbackslash{}input\{x\} 50\% \#1 \$\textasciicircum{}" in latex([["System"], [NAMES[2]]])
    assert r"a b & $-$1.5 to +2.0 \\" in latex([["", ""], ["a\n\nb", "-1.5 to +2.0"]])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_letter(systems, tmp_path):
    write_table(tmp_path / "table.tex", systems)
    letters = [["".join(map(chr, range(start, start + 32)))] for start in (*range(0, 0x420, 32), 0x2000)]
    (tmp_path / "letters.tex").write_text(latex(letters), "utf-8")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{table}\par\input{letters}\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-draftmode", "paper"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-1000:]


def test_the_spread_says_whether_it_is_over_seeds_or_folds():
    asked = Results(range(2), "ab", [], [Reference(["x"]), Reference(["y"])])
    runs = [asked._replace(answers="xy"), asked._replace(answers="xx")]

    def system(names, folds):
        return {"name": "x", "accuracy": 1, "interval": None} | spread(names, runs, "2021", folds)

    header, seeds, folds = table_rows([system(["fold-0", "fold-1"], [0, 0]), system(["a", "b"], [0, 1])])
    assert (header[2:], seeds[2:], folds[2:]) == (["SD (seeds)", "SD (folds)"], ["35.4", ""], ["", "35.4"])
