"""Charts as SVG, to go into a page or to be saved as a file of their own."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from unitrain.utils.html import Html, tag

COLOURS = ("#0969da", "#d1570a", "#1a7f37", "#8250df", "#cf222e", "#59636e")
MAX_POINTS = 600

_FONT = 11
_CHARACTER_WIDTH = 6.2
_GRID, _INK, _FAINT_INK = "#e6eaef", "#1f2328", "#59636e"

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    name: str
    """What the legend says. A series with no name is not listed."""
    points: Sequence[Point]
    colour: str | None = None
    dashed: bool = False


def svg(width: float, height: float, label: str, *children: object) -> Html:
    return tag(
        "svg",
        tag("rect", width=width, height=height, fill="#fff"),
        *children,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        role="img",
        aria_label=label,
        font_family="system-ui, sans-serif",
        font_size=_FONT,
    )


def text(content: object, x: float, y: float, anchor: str = "start", **style: object) -> Html:
    style = {"fill": _FAINT_INK, **style}
    return tag("text", content, x=round(x, 1), y=round(y, 1), text_anchor=anchor, **style)


def line_chart(
    title: str,
    series: Sequence[Series],
    *,
    x_label: str = "step",
    log_y: bool = False,
    size: tuple[int, int] = (360, 240),
) -> Html:
    """Points that are not finite are left out, and on a log axis those of 0 or less."""
    width, height = size
    lines = [_thinned(_drawable(each.points, log_y)) for each in series]
    colours = [each.colour or COLOURS[i % len(COLOURS)] for i, each in enumerate(series)]
    legend, legend_rows = _legend(series, colours, width)
    left, right, top, bottom = 52, width - 14, 28 + 15 * legend_rows, height - 34
    x_axis = _Axis([x for line in lines for x, _ in line], left, right)
    y_axis = _Axis([y for line in lines for _, y in line], bottom, top, log=log_y)
    parts = [text(title, 4, 14, fill=_INK, font_size=13, font_weight=600), *legend]
    for value in y_axis.ticks():
        y = y_axis.place(value)
        parts.append(tag("line", x1=left, x2=right, y1=y, y2=y, stroke=_GRID))
        parts.append(text(_tick_label(value), left - 6, y + 4, "end"))
    for value in x_axis.ticks():
        parts.append(text(_tick_label(value), x_axis.place(value), bottom + 15, "middle"))
    parts.append(text(x_label, (left + right) / 2, height - 4, "middle"))
    for each, line, colour in zip(series, lines, colours, strict=True):
        placed = [(x_axis.place(x), y_axis.place(y)) for x, y in line]
        path = " ".join(f"{x},{y}" for x, y in placed)
        parts.append(tag("polyline", points=path, fill="none", **_stroke(each, colour)))
        if len(placed) <= 30 and not each.dashed:
            parts += [tag("circle", cx=x, cy=y, r=2.5, fill=colour) for x, y in placed]
    return svg(width, height, title, *parts)


def _stroke(series: Series, colour: str) -> dict[str, object]:
    dashes = "5 3" if series.dashed else None
    return {"stroke": colour, "stroke_width": 1.6, "stroke_dasharray": dashes}


def _legend(series: Sequence[Series], colours: Sequence[str], width: int) -> tuple[list[Html], int]:
    parts, x, rows = [], float(width), 0
    for each, colour in zip(series, colours, strict=True):
        if not each.name:
            continue
        length = 32 + len(each.name) * _CHARACTER_WIDTH
        if x + length > width:
            x, rows = 4, rows + 1
        y = 12 + 15 * rows
        parts.append(tag("line", x1=x, x2=x + 14, y1=y, y2=y, **_stroke(each, colour)))
        parts.append(text(each.name, x + 18, y + 4))
        x += length
    return parts, rows


def _drawable(points: Iterable[Point], log: bool) -> list[Point]:
    return [(x, y) for x, y in points if math.isfinite(x + y) and (y > 0 or not log)]


def _thinned(points: list[Point]) -> list[Point]:
    """Keep the lowest and the highest point of each stretch, so that no spike is lost."""
    if len(points) <= MAX_POINTS:
        return points
    stretch = math.ceil(2 * len(points) / MAX_POINTS)
    kept = {0, len(points) - 1}
    for start in range(0, len(points), stretch):
        rows = range(start, min(start + stretch, len(points)))
        kept |= {pick(rows, key=lambda row: points[row][1]) for pick in (min, max)}
    return [points[row] for row in sorted(kept)]


class _Axis:
    def __init__(self, values: list[float], start: int, end: int, log: bool = False) -> None:
        self._start, self._end, self._log = start, end, log
        self._whole = all(value == int(value) for value in values)
        scaled = [math.log10(value) for value in values] if log else values
        low, high = min(scaled, default=0.0), max(scaled, default=1.0)
        if log:
            low, high = math.floor(low), max(math.ceil(high), math.floor(low) + 1)
        elif math.isclose(low, high, abs_tol=1e-300):
            margin = abs(low) / 2 or 1
            low, high = low - margin, high + margin
        self._low, self._high = low, high

    def place(self, value: float) -> float:
        share = ((math.log10(value) if self._log else value) - self._low) / (self._high - self._low)
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[float]:
        rough = (self._high - self._low) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        step = max(step, 1) if self._log or self._whole else step
        numbers = range(math.ceil(self._low / step), math.floor(self._high / step) + 1)
        return [10.0 ** (n * step) if self._log else n * step for n in numbers]


def _tick_label(value: float) -> str:
    if 1e4 <= abs(value) < 1e7:
        return f"{value / 1000:g}k"
    return f"{value:g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
