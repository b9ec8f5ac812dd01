"""Self-contained pages. The template engine escapes all text."""

import io
from base64 import b64encode
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from dcgcn_pyg.data.example import Example
from dcgcn_pyg.explain import regions
from dcgcn_pyg.explain.cautions import all_cautions
from dcgcn_pyg.explain.figures import TITLES, guided_choice, panels, regions_by_word
from dcgcn_pyg.explain.sheet import COLUMN, PAGE_DPI, encoded, scale_ends
from dcgcn_pyg.explain.stage import backdrop, size_within

MOST_LISTED = 1_000
QUALITY = 72  # of WebP
_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def rendered(template: str, **values: Any) -> str:
    page = _TEMPLATES.get_template(template).render(values)
    return page.encode(errors="replace").decode()  # A file's name need not be valid UTF-8.


def embedded(figure: Figure, dpi: int = PAGE_DPI) -> str:
    return _data_url(encoded(figure, "webp", dpi, pil_kwargs={"quality": QUALITY}))


def explanation_page(shown: Example) -> str:
    pictures: dict[str, dict[str, str]] = {kind: {} for kind in TITLES}
    drawings = []
    for panel in panels(shown):
        if panel.drawing:
            picture = panel.without_text(shown)
            drawings.append((panel.drawing, picture and embedded(picture.figure(titled=False))))
        elif panel.kind not in ("answers", "guided"):  # The page has its own of these.
            pictures[panel.kind][panel.choice] = embedded(panel.figure(titled=False))
    guided = {
        guided_choice(attention): {
            "strengths": regions.strengths(regions_by_word(attention)).astype(float).round(2).tolist(),
            "ends": scale_ends(*regions.weight_range(attention.weights)),
        }
        for attention in shown.attention
        if attention.rows not in (None, attention.columns)
    }
    photo = io.BytesIO()
    if guided:
        backdrop(shown, size_within(shown, COLUMN, COLUMN)).convert("L").save(photo, "webp", quality=QUALITY)
    return rendered(
        "explanation.html",
        shown=shown,
        cautions=all_cautions(shown),
        titles=TITLES,
        drawings=drawings,
        pictures=pictures,
        guided=guided,
        boxes=shown.boxes.astype(float).round(3).tolist(),
        photo=_data_url(photo.getvalue()),
        overlay=regions,
        tints=[to_hex(regions.TINTS(end)) for end in (0.0, 1.0)],
        relations=_relations(shown),
    )


def _relations(shown: Example) -> list[tuple[str, str, str]]:
    if not (scene := shown.scene):
        return []
    attributes = scene.attributes or [()] * len(scene.names)
    names = [" ".join([*own, name]).strip() for own, name in zip(attributes, scene.names, strict=True)]
    edges = zip(*scene.edge_index[:, :MOST_LISTED].tolist(), scene.relations, strict=False)
    return [
        (names[subject] or str(subject), name, names[target] or str(target))
        for subject, target, name in edges
    ]


def _data_url(webp: bytes) -> str:
    return "data:image/webp;base64," + b64encode(webp).decode()
