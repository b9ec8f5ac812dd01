"""What the page of `dcgcn-serve` shows. Its frame and script are in `explain/templates/served.html`.

`Markup.format` escapes whatever is put into it.
"""

import io
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from dcgcn_preprocess.limits import MAX_QUESTION_CHARACTERS
from dcgcn_pyg.api.explaining import before_any_question
from dcgcn_pyg.cli.serve_host import Host, Upload
from dcgcn_pyg.cli.serve_uploads import MAX_UPLOAD_MB, PHOTO
from dcgcn_pyg.explain.cautions import all_cautions
from dcgcn_pyg.explain.explanation import Explanation
from dcgcn_pyg.explain.page import embedded, explanation_page, rendered

MOST_NAMES = 24
# The explanation is a sandboxed page of its own. It hides what ours shows already, and reports its height.
_FRAMED = """<style>h1, h1 + .note, #answers { display: none }
html { scrollbar-width: none } body { margin: 0; padding: 0 }</style><script>
new ResizeObserver(() => parent.postMessage({height: document.documentElement.offsetHeight}, "*"))
  .observe(document.documentElement)</script>"""


def whole_page(host: Host, most_bytes: int, has_opening: bool) -> str:
    return rendered(
        "served.html",
        heading=_heading(host),
        wanted=host.wanted,
        needs_photo=PHOTO in host.needs,
        takes_several=host.needs != [PHOTO],
        has_example=host.has_example,
        has_opening=has_opening,
        most_bytes=most_bytes,
        most_megabytes=MAX_UPLOAD_MB,
        most_characters=MAX_QUESTION_CHARACTERS,
    )


def view_of(host: Host, upload: Upload) -> dict[str, Any]:
    """With the heading, since the server may have been started again with another run."""
    return {"heading": _heading(host), "preview": _preview(upload), "questions": host.questions_for(upload)}


def answers(shown: Explanation, is_calibrated: bool) -> Markup:
    row = Markup(
        '<div class="answer"><span>{0}</span>'
        '<span class="meter"><span style="width: {1:.1%}"></span></span><span>{1:.0%}</span></div>'
    )
    return Markup().join(
        [
            Markup("<h2>{}</h2>").format(shown.question),
            _cautions(all_cautions(shown)),
            *(row.format(*answer) for answer in shown.answers),
            *(_note(f"Note: {note}.") for note in shown.notes),
            _note("Confidence is calibrated on questions that the run was not trained on.") * is_calibrated,
        ]
    )


def line(shown: Explanation) -> Markup:
    """For the list of earlier questions."""
    doubt = ", with a caution" if all_cautions(shown) else ""
    return Markup('<p class="note">{} <b>{}</b> ({:.0%}{})</p>').format(
        shown.question, *shown.answers[0], doubt
    )


def explanation(shown: Explanation) -> Markup:
    page = explanation_page(shown)
    return Markup(
        '<h2>What the answer was based on</h2><p class="note">'
        '<a download="explanation.html" href="data:text/html;base64,{}">Save this explanation</a></p>'
        '<iframe title="The explanation" sandbox="allow-scripts" srcdoc="{}"></iframe>'
    ).format(b64encode(page.encode()).decode(), page + _FRAMED)


def _heading(host: Host) -> str:
    name = host.run.name if host.run.is_builtin else "/".join(host.run.folder.absolute().parts[-2:])
    return f"Ask {name}"


def _note(text: str) -> Markup:
    return Markup('<p class="note">{}</p>').format(text)


def _cautions(cautions: Sequence[str]) -> Markup:
    return Markup().join(Markup('<p class="caution">Caution: {}.</p>').format(each) for each in cautions)


def _preview(upload: Upload) -> Markup:
    parts = [_cautions(upload.cautions)]
    if upload.image.photo:
        upload.image.photo.save(jpeg := io.BytesIO(), "jpeg", quality=85)
        picture = Markup('<img src="data:image/jpeg;base64,{}" alt="The photo that is asked about">')
        parts += [picture.format(b64encode(jpeg.getvalue()).decode())]
    elif upload.scene:
        figure = before_any_question(upload.image).figure("scene")
        parts += [Markup('<img src="{}" alt="The scene\'s objects and relations">').format(embedded(figure))]
    counts = f"{upload.regions:,} regions"
    if scene := upload.scene:
        counts = f"{upload.regions:,} objects and {len(scene.relations):,} relations"
        parts += [
            Markup('<span class="name">{}</span>').format(name + f" ({times})" * (times > 1))
            for name, times in Counter(filter(None, scene.names)).most_common(MOST_NAMES)
        ]
    parts += [_note(f"{upload.name}: {counts}")]
    return Markup().join(parts)
