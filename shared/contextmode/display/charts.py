"""Bar charts and line charts, in colours that read on both light and dark."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from contextmode.display.html import tag

BLUE, ORANGE, GREEN, PURPLE, RED, TEAL, PINK, YELLOW = PALETTE = (
    "#4c8dd9",
    "#ec8f3c",
    "#45ab72",
    "#9a77dd",
    "#e05d5d",
    "#35adb8",
    "#d873b0",
    "#d4b13c",
)
INDIGO, GREY = "#6268d9", "#8b929c"

# A line chart's size and margins, in SVG units, and about how many labels each axis has room for.
_WIDTH, _HEIGHT = 960, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 16, 10, 42
_X_LABELS, _Y_LABELS = 10, 7


class Amount(NamedTuple):
    """One bar, or one part of a stacked bar."""

    label: str
    value: float
    written: str
    """The value as it is shown."""
    colour: str


class Series(NamedTuple):
    """The values that a line chart joins up."""

    label: str
    values: Sequence[float]
    colour: str
    dashed: bool = False


def dot(colour: str) -> Markup:
    return tag("span.dot", style=f"background:{colour}")


def stacked_bar(amounts: Sequence[Amount], whole: float) -> Markup:
    """Parts of a whole side by side, with a legend."""
    return tag("div", _bar(amounts, whole), _legend((a.colour, a.label, a.written) for a in amounts))


def bars(amounts: Sequence[Amount], whole: float) -> Markup:
    """One labelled bar for each amount."""
    return tag("div.bars", ([tag("div", a.label), _bar([a], whole), tag("div", a.written)] for a in amounts))


def line_chart(series: Sequence[Series], x_label: str, ceiling: float) -> Markup:
    """Values against their number, counting from 1. A series ends where it passes `ceiling`."""
    count = max(len(each.values) for each in series)
    y_step = _round_step(ceiling / _Y_LABELS)
    top = y_step * max(1, math.ceil(ceiling / y_step))

    def x(number: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * (number - 1) / max(1, count - 1), 1)

    def y(value: float) -> float:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _BOTTOM - _TOP) * value / top, 1)

    parts = [tag("text", x_label, x=(_WIDTH + _LEFT) / 2, y=_HEIGHT - 4, text_anchor="middle")]
    for value in range(0, top + 1, y_step):
        parts.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(value), y2=y(value), stroke="#8883"))
        parts.append(tag("text", f"{value:,}", x=_LEFT - 8, y=y(value) + 4, text_anchor="end"))
    x_step = _round_step(count / _X_LABELS)
    for number in sorted({1, *range(x_step, count + 1, x_step)}):
        parts.append(tag("text", f"{number:,}", x=x(number), y=y(0) + 18, text_anchor="middle"))
    for each in reversed(series):  # Where series coincide, the first is on top.
        points = " ".join(f"{x(number)},{y(value)}" for number, value in _below(each.values, top))
        dashes = {"stroke_dasharray": "2 6"} if each.dashed else {}
        # Closing on its own last point makes a series of one value show as a dot.
        path = f"M{points} l0,0"
        style = "fill:none;stroke-width:2;stroke-linejoin:round;stroke-linecap:round"
        parts.append(tag("path", tag("title", each.label), d=path, stroke=each.colour, style=style, **dashes))
    chart = tag("svg", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"Chart by {x_label}")
    return tag("div", chart, _legend((each.colour, each.label, "") for each in series))


def _bar(amounts: Iterable[Amount], whole: float) -> Markup:
    parts = (
        tag(
            "div", style=f"width:{a.value / whole:.2%};background:{a.colour}", title=f"{a.label}: {a.written}"
        )
        for a in amounts
        if a.value > 0
    )
    return tag("div.bar", parts)


def _legend(entries: Iterable[tuple[str, str, str]]) -> Markup:
    return tag(
        "div.legend",
        (
            tag("span", dot(colour), label, " ", tag("span.faint", value), " ")
            for colour, label, value in entries
        ),
    )


def _below(values: Sequence[float], top: float) -> list[tuple[float, float]]:
    points: list[tuple[float, float]] = []
    for number, value in enumerate(values, 1):
        if value > top:
            before, height = points[-1] if points else (number, top)
            return [*points, (before + (top - height) / (value - height), top)]
        points.append((number, value))
    return points


def _round_step(least: float) -> int:
    """The smallest of 1, 2, 5, 10, 20... that is at least `least`."""
    power: int = 10 ** math.floor(math.log10(max(least, 1)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
