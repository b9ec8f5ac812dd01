"""Builds the site from the Markdown that GitHub shows, so that one set of links and equations serves both."""

import os
import re
from html import unescape
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: Any) -> Files:
    """The site has the README and every file that links lead to from there, each at its path in the clone."""
    paths = ["README.md"]
    for path in paths:
        text = (ROOT / path).read_text(encoding="utf-8") if path.endswith(".md") else ""
        for link in re.findall(r"\]\((?!http)([^)#]+)", text):
            target = Path(os.path.normpath(Path(path).parent / link)).as_posix()
            if target not in paths and (ROOT / target).is_file():
                paths.append(target)
    paths += [*config.extra["polyfills"], *config.extra_css]
    theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files([*theme, *(File(path, str(ROOT), config.site_dir, False) for path in paths)])


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Equations become MathML, which browsers draw without a script or a font from elsewhere."""
    markdown = re.sub(
        r"^```math\n(.*?)^```",
        lambda found: _equations(found[1]),
        markdown,
        flags=re.DOTALL | re.MULTILINE,
    )
    # In a table, GitHub needs a backslash before a bar even inside code. Here it would show.
    return re.sub(r"`[^`\n]*`", lambda found: found[0].replace(r"\|", "|"), markdown)


def on_page_content(html: str, **_: Any) -> str:
    html = re.sub(r"\$<code>(.*?)</code>\$", lambda found: convert(unescape(found[1])), html)
    return re.sub(r"<table>.*?</table>", lambda table: _with_whole_names(table[0]), html, flags=re.DOTALL)


def _equations(latex: str) -> str:
    """Those that stand side by side go under each other on a narrow screen."""
    parts = "".join(f"<div>{convert(part, display='block')}</div>" for part in latex.split(r"\qquad"))
    return f'<div class="equation">{parts}</div>'


def _with_whole_names(table: str) -> str:
    """A browser would break `--skip-bad` at a hyphen. The style sheet keeps each span on one line."""

    def spanned(code: re.Match[str]) -> str:
        return re.sub(r"\S+", r"<span>\g<0></span>", code[0])

    return re.sub(r"(?<=<code>)[^<]*(?=</code>)", spanned, table)
