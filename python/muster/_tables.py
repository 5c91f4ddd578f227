"""Tables for Jupyter and for text. Users' words stay text in both."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from muster._logs import printable

Item = TypeVar("Item")
Row = Sequence[object]
MOST_ROWS = 200


def _cells(row: Row) -> list[str]:
    return ["" if cell is None else printable(str(cell)) for cell in row]


def as_html(headings: Row, rows: Sequence[Row]) -> str:
    def line(row: Row, tag: str) -> str:
        # Without the class, Jupyter would take text between dollar signs for mathematics.
        cells = (
            f'<{tag} class="tex2jax_ignore" style="text-align: left">{html.escape(cell)}</{tag}>'
            for cell in _cells(row)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line(row, "td") for row in rows[:MOST_ROWS])
    rest = f"<p>and {len(rows) - MOST_ROWS} more</p>" if len(rows) > MOST_ROWS else ""
    return f"<table><thead>{line(headings, 'th')}</thead><tbody>{body}</tbody></table>{rest}"


def as_text(headings: Row, rows: Sequence[Row]) -> str:
    lines = [_cells(row) for row in [headings, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


class Listing(list[Item]):
    """A list that shows as a table."""

    def __init__(self, items: Iterable[Item], headings: Row, row_of: Callable[[Item], Row]) -> None:
        super().__init__(items)
        self._headings = headings
        self._row_of = row_of

    def __repr__(self) -> str:
        return as_text(self._headings, list(map(self._row_of, self)))

    def _repr_html_(self) -> str:
        return as_html(self._headings, list(map(self._row_of, self)))
