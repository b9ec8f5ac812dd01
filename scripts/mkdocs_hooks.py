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
    theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files([*theme, *(File(path, str(ROOT), config.site_dir, False) for path in paths)])


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Equations become MathML, which browsers draw without a script or a font from elsewhere."""
    markdown = re.sub(
        r"^```math\n(.*?)^```",
        lambda found: f"<div>{convert(found[1], display='block')}</div>",
        markdown,
        flags=re.DOTALL | re.MULTILINE,
    )
    # In a table, GitHub needs a backslash before a bar even inside code. Here it would show.
    return re.sub(r"`[^`\n]*`", lambda found: found[0].replace(r"\|", "|"), markdown)


def on_page_content(html: str, **_: Any) -> str:
    return re.sub(r"\$<code>(.*?)</code>\$", lambda found: convert(unescape(found[1])), html)
