"""Pages that need no other file, no script and no network.

Any plain string given to these functions is escaped, so a user's names stay text.
"""

import base64
import html
from collections.abc import Iterable, Sequence
from pathlib import Path

from unitrain.utils.files import write_atomically

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"

_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; color: #1f2328; background: #fff;
  max-width: 1120px; margin: 24px auto; padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 0 4px }
h2 { font-size: 17px; margin: 28px 0 10px; padding-bottom: 4px; border-bottom: 1px solid #d8dee4 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 18px 3px 0; text-align: left; vertical-align: top }
th { color: #59636e; font-weight: 600 }
tr + tr > td { border-top: 1px solid #eef1f4 }
pre { background: #f6f8fa; padding: 12px; border-radius: 6px; white-space: pre-wrap }
summary { cursor: pointer }
svg { max-width: 100%; height: auto }
figure { margin: 0; width: 120px; font-size: 12px }
figure img { width: 120px; height: 120px; object-fit: contain; image-rendering: pixelated }
figure.wide, figure.wide img { width: 360px; height: auto }
figure.panels, figure.panels img { width: auto; max-width: 100%; height: auto }
.row { display: flex; flex-wrap: wrap; gap: 12px 20px; align-items: flex-start }
.tile { background: #f6f8fa; border-radius: 6px; padding: 8px 16px }
.tile b { display: block; font-size: 20px }
.note { color: #59636e }
.good { color: #1a7f37 }
.bad { color: #cf222e }
"""


class Html(str):
    """Markup, which is not escaped again."""


def escape(value: object) -> Html:
    if isinstance(value, Html):
        return value
    # A file name that is not valid UTF-8 holds surrogates, and SVG allows no control characters.
    text = "".join(c if c.isprintable() or c.isspace() else ascii(c)[1:-1] for c in str(value))
    return Html(html.escape(text))


def join(parts: Iterable[object]) -> Html:
    return Html("".join(map(escape, parts)))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Write `class_` for `class`, and `_` for a `-` in an attribute's name."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{written}>{join(children)}</{name}>")


def section(title: str, *children: object) -> Html:
    """Return a section of the report, with a heading. Text among the children is escaped."""
    return tag("section", tag("h2", title), *children)


def row(*children: object) -> Html:
    """Lay charts, tables or figures side by side, wrapping as the window needs."""
    return tag("div", *children, class_="row")


def note(*children: object) -> Html:
    return tag("p", *children, class_="note")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    head = [tag("tr", *(tag("th", cell) for cell in header))] if header else []
    return tag("table", *head, *(tag("tr", *(tag("td", c) for c in cells)) for cells in rows))


def picture(png: bytes, description: str) -> Html:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return Html(f'<img src="{source}" alt="{escape(description)}">')


def page(title: str, *children: object) -> Html:
    return Html(
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', title)}<style>{_STYLE}</style></head>\n"
        f"{tag('body', tag('h1', title), *children)}</html>\n"
    )


def write_page(path: Path, title: str, *children: object) -> None:
    write_atomically(path, page(title, *children).encode())
