"""HTML with no scripts or external resources. Every `str` is escaped; only `Markup` goes through."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files

from markupsafe import Markup, escape

from contextmode.display.plain import clipped, one_line, printable
from contextmode.display.table import Table

Content = str | Iterable["Content"]

# A folded cell keeps a table's rows short, and an unfolded one keeps the page small.
_FOLDED_LINES = 3
_FOLDED_CHARS = 180
_UNFOLDED_CHARS = 2000
_PAGE = Markup(
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta name="color-scheme" content="light dark">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    '<title>{title}</title></head><body class="cm-page">{body}</body></html>\n'
)


def tag(name: str, *content: Content, **attributes: object) -> Markup:
    """An element. `name` may carry classes, as in "td.number"; `_` in an attribute's name becomes `-`."""
    element, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(f"cm-{label}" for label in classes)
    written = Markup().join(
        Markup(' {}="{}"').format(key.replace("_", "-"), printable(str(value)))
        for key, value in attributes.items()
    )
    return Markup("<{0}{1}>{2}</{0}>").format(element, written, Markup().join(_escaped(content)))


def fragment(*content: Content) -> str:
    """What a `_repr_html_` returns. The two classes stop Jupyter from typesetting text between dollar signs."""
    return str(
        Markup('<div class="cm tex2jax_ignore mathjax_ignore"><style>{}</style>{}</div>').format(
            _stylesheet(), Markup().join(_escaped(content))
        )
    )


def page(title: str, *content: Content) -> str:
    """A whole document that follows the browser's light or dark theme."""
    return str(_PAGE.format(title=one_line(title), body=Markup(fragment(*content))))


def heading(title: str, aside: str = "") -> Markup:
    """A bold title, with faint words beside it."""
    return tag("div.heading", tag("b", title), " ", tag("span.faint", aside))


def foldable(text: str) -> Markup:
    """A short text, or the start of a long one that opens on a click."""
    lines = [line for line in map(one_line, text.splitlines()) if line]
    start = clipped("\n".join(lines[:_FOLDED_LINES]), _FOLDED_CHARS)
    if start == "\n".join(lines):
        return escape(start)
    return tag(
        "details",
        tag("summary", tag("span", start)),
        tag("div.whole", clipped(text.strip(), _UNFOLDED_CHARS)),
    )


def draw_table(table: Table) -> Markup:
    kinds = [
        "number" if column in table.numbers else "prose" if column in table.prose else "label"
        for column in table.columns
    ]
    head = tag("tr", (tag(f"th.{kind}", name) for kind, name in zip(kinds, table.columns, strict=True)))
    rows = (
        tag("tr", (tag(f"td.{kind}", foldable(cell)) for kind, cell in zip(kinds, row, strict=True)))
        for row in table.rows
    )
    return tag(
        "div",
        heading(table.title),
        tag("div.scroll", tag("table", tag("thead", head), tag("tbody", rows))) if table.rows else "",
        tag("div.note", table.note) if table.note else "",
    )


def tables_fragment(tables: Iterable[Table]) -> str:
    return fragment(map(draw_table, tables))


def _escaped(content: Content) -> Iterator[Markup]:
    if isinstance(content, str):
        yield content if isinstance(content, Markup) else escape(printable(content))
    else:
        for part in content:
            yield from _escaped(part)


@cache
def _stylesheet() -> Markup:
    return Markup(" ".join(files(__package__).joinpath("style.css").read_text("utf-8").split()))
