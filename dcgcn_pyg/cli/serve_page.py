"""How the page of `dcgcn-serve` looks. `Markup.format` escapes whatever is put into it."""

import io
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr
from markupsafe import Markup

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_QUESTION_CHARACTERS
from dcgcn_pyg.api.explaining import before_any_question
from dcgcn_pyg.cli.serve_uploads import MAX_UPLOAD_MB, PHOTO
from dcgcn_pyg.cli.serve_visits import Host, Upload
from dcgcn_pyg.data.example import Answer
from dcgcn_pyg.explain.page import embedded
from dcgcn_pyg.runs.familiarity import FEWEST_IMAGES

MOST_EARLIER, MOST_NAMES, MOST_QUEUED, KEPT_SECONDS = 8, 24, 16, 3600
THEME = gr.themes.Default(
    primary_hue="orange",
    font=[gr.themes.Font("system-ui"), gr.themes.Font("sans-serif")],
    font_mono=[gr.themes.Font("monospace")],
)
# Gradio scopes a page's CSS to its content, but not what stands in the head.
HEAD = "<style>@media (max-width: 640px) { .gradio-container .app { padding: 12px !important } }</style>"
STYLE = """
.gradio-container { max-width: 1180px !important; width: 100%; margin: auto; overflow-wrap: anywhere; }
.html-container { padding: 0 !important; }
h1 { font-size: 1.6rem; font-weight: 600; }
h2 { font-size: 1.1rem; font-weight: 600; margin-bottom: .4rem; }
.note { opacity: .75; font-size: .9rem; margin: .3rem 0; }
.caution, .fault { padding: .6rem .8rem; margin-bottom: .6rem; border-radius: 6px; color: #1f2933;
                   text-align: left; background: #fff3bf; border-left: 4px solid #f08c00; }
.fault { background: #ffe3e3; border-color: #e03131; }
#upload [data-testid=status-tracker] { display: none; } /* It would cover the drop zone after an error. */
#preview img { display: block; max-width: 100%; max-height: min(380px, 40vh); margin: auto;
               border-radius: 8px; }
#preview { text-align: center; }
.name { display: inline-block; margin: 2px; padding: 1px 9px; border-radius: 1em;
        border: 1px solid var(--border-color-primary); }
.answer { display: grid; grid-template-columns: minmax(0, 2fr) 2fr 3.6rem; gap: .6rem; align-items: center;
          padding: .2rem 0; }
.answer:first-of-type { font-size: 1.15rem; font-weight: 600; }
.answer > :last-child { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.bar { height: .7rem; border-radius: 4px; background: var(--border-color-primary); overflow: hidden; }
.bar span { display: block; height: 100%; background: #e8590c; }
#answers h3 { margin: 1.2rem 0 .2rem; font-weight: 600; }
#why iframe { width: 100%; height: 600px; border: 0; border-radius: 8px; background: white; }
#why a { text-decoration: underline; }
"""
# The explanation is a sandboxed page of its own. It hides what ours shows already, and reports its height.
_FRAMED = """<style>h1, h1 + .note, #answers { display: none }
html { scrollbar-width: none } body { margin: 0; padding: 0 12px }</style><script>
new ResizeObserver(() => parent.postMessage({height: document.documentElement.offsetHeight}, "*"))
  .observe(document.documentElement)</script>"""
_FIT_THE_FRAME = """addEventListener("message", ({source, data}) => {
  const frame = element.querySelector("iframe");
  if (frame && source === frame.contentWindow) frame.style.height = `${Number(data.height) + 2}px`;
})"""


class Visit(NamedTuple):
    upload: Upload
    earlier: tuple[tuple[str, Answer], ...] = ()  # the latest question first


def build_page(host: Host, opening: Upload | None = None) -> gr.Blocks:
    """Each visitor starts with `opening`, until they upload their own image."""

    def html(value: str = "", **options: Any) -> gr.HTML:
        options.setdefault("js_on_load", None)
        return gr.HTML(value, apply_default_css=False, **options)

    meaning = _note(
        "Confidence is calibrated on questions that the run was not trained on."
        if host.run.calibration
        else "Confidence is the model's own score. It is not calibrated, so it may be too high or too low."
    )

    def receive(files: Any) -> Iterator[tuple[Any, ...]]:
        """A bad upload drops the image before it too, so that nobody takes its answers for the new one's."""
        yield None, None, _note("Reading the upload…"), "", ""
        try:
            upload = host.read(
                [Path(each["path"]) for each in ([files] if isinstance(files, dict) else files or [])]
            )
        except InputError as error:
            yield (
                None,
                gr.skip(),
                _alert("fault", host.message_of(error, f"Upload one {host.wanted}.")),
                "",
                "",
            )
        else:
            yield Visit(upload), gr.skip(), _preview(upload), "", ""

    def respond(visit: Visit | None, question: str | None) -> Iterator[tuple[Any, ...]]:
        """The answer comes first, since drawing takes longer."""
        if not visit:
            yield None, gr.skip(), _alert("fault", f"First upload a {host.wanted}."), ""
            return
        try:
            shown, cautions = host.answer(visit.upload, str(question or ""))
        except InputError as error:
            fault = host.message_of(error, "Ask a short question in the language of the training questions.")
            yield visit, gr.skip(), _alert("fault", fault) + _earlier(visit), ""
            return
        answers = _answers(shown.question, shown.answers, cautions) + meaning + _earlier(visit)
        visit = visit._replace(
            earlier=((shown.question, shown.answers[0]), *visit.earlier[: MOST_EARLIER - 1])
        )
        yield visit, "", answers, _note("Drawing the explanation…")
        yield gr.skip(), gr.skip(), gr.skip(), _explanation(host.page_of(shown))

    with gr.Blocks(title="Ask a run", analytics_enabled=False, fill_width=True) as page:
        visit = gr.State(time_to_live=KEPT_SECONDS)
        html(_heading(host))
        with gr.Row():
            with gr.Column():
                count: Any = "single" if host.needs == [PHOTO] else "multiple"
                files = gr.File(
                    label=f"A {' and its '.join(host.needs)}", file_count=count, height=140, elem_id="upload"
                )
                preview = html(elem_id="preview")
            with gr.Column():
                question = gr.Textbox(
                    label="Question",
                    placeholder="Type a question and press Enter",
                    max_lines=1,
                    max_length=MAX_QUESTION_CHARACTERS,
                    elem_id="question",
                )
                button = gr.Button("Ask", variant="primary")
                answers = html(elem_id="answers")
        why = html(elem_id="why", js_on_load=_FIT_THE_FRAME)
        # One event at a time, of all visitors: neither the predictor nor matplotlib is made for threads.
        in_turn: dict[str, Any] = {
            "concurrency_id": "run",
            "concurrency_limit": 1,
            "trigger_mode": "multiple",
            "show_progress": "minimal",
        }
        # Gradio's preprocessing would leave an empty file behind for each upload.
        files.upload(
            receive,
            files,
            [visit, files, preview, answers, why],
            show_progress_on=preview,
            preprocess=False,
            **in_turn,
        )
        gr.on(
            [question.submit, button.click],
            respond,
            [visit, question],
            [visit, question, answers, why],
            show_progress_on=answers,
            **in_turn,
        )
        if opening:
            # Not as the state's first value, to which an expired visit would return without a sign.
            opening_preview = _preview(opening)
            page.load(lambda: (Visit(opening), opening_preview), None, [visit, preview], **in_turn)
    return page.queue(max_size=MOST_QUEUED, api_open=False)


def _heading(host: Host) -> Markup:
    behind = "" if PHOTO in host.needs else " Upload its photo with it to see the explanation on the photo."
    return Markup("<h1>Ask {}</h1>{}").format(
        host.run.name if host.run.is_builtin else "/".join(host.run.folder.absolute().parts[-2:]),
        _note(f"Upload a {host.wanted} of up to {MAX_UPLOAD_MB} MB, then ask about it.{behind}"),
    )


def _note(text: str) -> Markup:
    return Markup('<p class="note">{}</p>').format(text)


def _alert(kind: str, text: str) -> Markup:
    return Markup('<p class="{}" role="alert">{}</p>').format(kind, text)


def _preview(upload: Upload) -> Markup:
    parts = [_alert("caution", f"Caution: {caution}.") for caution in upload.cautions]
    if upload.is_unfamiliar:
        parts += [
            _alert("caution", "This image is unfamiliar: it is unlike those that the run was trained on.")
        ]
    if upload.image.photo:
        upload.image.photo.save(jpeg := io.BytesIO(), "jpeg", quality=85)
        picture = Markup('<img src="data:image/jpeg;base64,{}" alt="The uploaded photo">')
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
    if upload.is_unfamiliar is None:
        cause = f"it is from an earlier version, or had fewer than {FEWEST_IMAGES} of them"
        parts += [_note(f"This run cannot tell whether an image resembles its training images: {cause}.")]
    return Markup().join(parts)


def _answers(question: str, answers: Sequence[Answer], cautions: Sequence[str]) -> Markup:
    row = Markup(
        '<div class="answer"><span>{0}</span>'
        '<span class="bar"><span style="width: {1:.1%}"></span></span><span>{1:.0%}</span></div>'
    )
    return Markup('<section aria-live="polite"><h2>{}</h2>{}{}</section>').format(
        question,
        Markup().join(_alert("caution", f"Caution: {caution}.") for caution in cautions),
        Markup().join(row.format(*answer) for answer in answers),
    )


def _earlier(visit: Visit) -> Markup:
    row = Markup('<p class="note">{} <b>{}</b> ({:.0%})</p>')
    rows = Markup().join(row.format(question, *answer) for question, answer in visit.earlier)
    return Markup("<h3>Earlier questions</h3>") + rows if rows else rows


def _explanation(page: bytes) -> Markup:
    return Markup(
        '<h2>What the model attended to</h2><p class="note">'
        '<a download="explanation.html" href="data:text/html;base64,{}">Save this explanation</a></p>'
        '<iframe title="The explanation" sandbox="allow-scripts" srcdoc="{}"></iframe>'
    ).format(b64encode(page).decode(), page.decode() + _FRAMED)
